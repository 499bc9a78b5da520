//! Lets clients' calls run a few at a time, so that the pod's own work never queues behind them all.
//!
//! Tokio runs tasks in the order in which they woke. On a busy pod, a heartbeat or another pod's
//! request for a timestamp would wait for every call, at each of its steps, and one busy pod would
//! slow the whole instance. Calls therefore wait here instead, in the same order.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// About half a millisecond of point reads.
const STEPS_PER_TURN: u64 = 48;

/// An executor for hyper. [`Turnstile::run`] must be running.
#[derive(Clone, Default)]
pub struct Turnstile(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_waiters: Notify,
}

/// Each step of a call takes a ticket.
#[derive(Default)]
struct Queue {
    next_ticket: u64,
    open_below: u64,
    waiters: VecDeque<Waker>,
}

impl Turnstile {
    /// It never returns.
    pub async fn run(self) {
        loop {
            self.0.has_waiters.notified().await;
            while !self.0.queue.lock().waiters.is_empty() {
                // This returns after the tasks that are ready have run, and the sockets were polled.
                tokio::task::yield_now().await;
                let mut queue = self.0.queue.lock();
                queue.open_below += STEPS_PER_TURN;
                let admitted = queue.waiters.len().min(STEPS_PER_TURN as usize);
                queue.waiters.drain(..admitted).for_each(Waker::wake);
            }
        }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Turnstile {
    fn execute(&self, call: F) {
        tokio::spawn(InTurn { call, turnstile: self.0.clone(), ticket: None });
    }
}

pin_project_lite::pin_project! {
    struct InTurn<F> {
        #[pin]
        call: F,
        turnstile: Arc<Shared>,
        ticket: Option<u64>,
    }
}

impl<F: Future> Future for InTurn<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut queue = this.turnstile.queue.lock();
        let ticket = *this.ticket.get_or_insert_with(|| {
            if queue.next_ticket == queue.open_below {
                this.turnstile.has_waiters.notify_one();
            }
            if queue.next_ticket >= queue.open_below {
                queue.waiters.push_back(context.waker().clone());
            }
            queue.next_ticket += 1;
            queue.next_ticket - 1
        });
        if ticket >= queue.open_below {
            return Poll::Pending;
        }
        drop(queue);
        *this.ticket = None;
        this.call.poll(context)
    }
}

#[cfg(test)]
mod tests {
    use hyper::rt::Executor;

    use super::*;

    #[tokio::test]
    async fn other_work_overtakes_a_crowd_of_calls_which_keep_their_order() {
        let (turnstile, (done, mut order)) =
            (Turnstile::default(), tokio::sync::mpsc::unbounded_channel());
        tokio::spawn(turnstile.clone().run());
        for call in 0..1000 {
            let done = done.clone();
            turnstile.execute(async move { done.send(Some(call)).unwrap() });
        }
        tokio::spawn(async move { done.send(None).unwrap() });
        let mut seen = Vec::new();
        while order.recv_many(&mut seen, 2000).await > 0 {}
        assert!(seen.iter().flatten().copied().eq(0..1000));
        assert!(seen.iter().position(Option::is_none).unwrap() <= 2 * STEPS_PER_TURN as usize);
    }
}
