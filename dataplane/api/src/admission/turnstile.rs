//! Lets clients' calls run a few at a time, by priority, and work that has begun before new work.
//!
//! Tokio runs tasks in the order in which they woke. On a busy pod, a heartbeat or another pod's
//! request for a timestamp would wait for every call, at each of its steps, and one busy pod would
//! slow the whole instance. Calls therefore wait here instead.

use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use toji_proto::google::spanner::v1::request_options::Priority;
use tokio::sync::{Notify, oneshot};

/// About half a millisecond of point reads.
const STEPS_PER_TURN: usize = 48;
/// What a line gets of each turn even while those above it are full, so that none starves.
const LEAST_STEPS: usize = 1;
/// With so many waiting, new work waits until they have gone.
const CROWD: usize = 128;
/// How long new work of each line waits before it is refused.
const PATIENCE: [Duration; 3] =
    [Duration::from_secs(4), Duration::from_secs(2), Duration::from_secs(1)];

thread_local! {
    /// That of the call which is being polled.
    static LINE: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Default)]
pub struct Turnstile(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_waiters: Notify,
}

#[derive(Default)]
struct Queue {
    /// What is left of this turn. It is zero while any call waits.
    steps: usize,
    /// From the highest priority down.
    lines: [Line; 3],
}

#[derive(Default)]
struct Line {
    /// How many steps it has let through. Each waiter's ticket is this, plus its place.
    served: usize,
    begun: VecDeque<Waker>,
    new: VecDeque<oneshot::Sender<()>>,
}

impl Queue {
    fn waiting(&self) -> usize {
        self.lines.iter().map(|line| line.begun.len() + line.new.len()).sum()
    }

    fn turn(&mut self) {
        self.steps = STEPS_PER_TURN;
        for share in [LEAST_STEPS, STEPS_PER_TURN] {
            for line in &mut self.lines {
                let begun = line.begun.len().min(share).min(self.steps);
                line.begun.drain(..begun).for_each(Waker::wake);
                (line.served, self.steps) = (line.served + begun, self.steps - begun);
                // Those who gave up waiting take no step.
                let waiters = std::iter::from_fn(|| line.new.pop_front());
                let admitted = waiters.filter_map(|waiter| waiter.send(()).ok());
                self.steps -= admitted.take(share.min(self.steps)).count();
            }
        }
    }
}

impl Turnstile {
    /// It never returns.
    pub(crate) async fn run(&self) {
        loop {
            self.0.has_waiters.notified().await;
            while self.0.queue.lock().waiting() > 0 {
                // This returns after the tasks that are ready have run, and the sockets were polled.
                tokio::task::yield_now().await;
                self.0.queue.lock().turn();
            }
        }
    }

    /// Each step of `call` then waits for its turn.
    pub fn pace<F: Future>(&self, call: F) -> Paced<F> {
        Paced { call, turnstile: self.0.clone(), line: 0, ticket: None }
    }

    /// Waits until new work may begin, and returns whether that came in time.
    pub(super) async fn enter(&self, priority: Priority) -> bool {
        let line = match priority {
            Priority::Unspecified | Priority::High => 0,
            Priority::Medium => 1,
            Priority::Low => 2,
        };
        let admitted = {
            let mut queue = self.0.queue.lock();
            (queue.waiting() >= CROWD).then(|| {
                let (waiter, admitted) = oneshot::channel();
                queue.lines[line].new.push_back(waiter);
                Box::pin(tokio::time::timeout(PATIENCE[line], admitted))
            })
        };
        if let Some(admitted) = admitted
            && admitted.await.is_err()
        {
            return false;
        }
        LINE.set(line);
        true
    }
}

pin_project_lite::pin_project! {
    pub struct Paced<F> {
        #[pin]
        call: F,
        turnstile: Arc<Shared>,
        line: usize,
        ticket: Option<usize>,
    }
}

impl<F: Future> Future for Paced<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut queue = this.turnstile.queue.lock();
        match *this.ticket {
            Some(ticket) if ticket < queue.lines[*this.line].served => *this.ticket = None,
            Some(_) => return Poll::Pending,
            None if queue.steps > 0 => queue.steps -= 1,
            None => {
                if queue.waiting() == 0 {
                    this.turnstile.has_waiters.notify_one();
                }
                let line = &mut queue.lines[*this.line];
                *this.ticket = Some(line.served + line.begun.len());
                line.begun.push_back(context.waker().clone());
                return Poll::Pending;
            }
        }
        drop(queue);
        LINE.set(*this.line);
        let poll = this.call.poll(context);
        *this.line = LINE.get();
        poll
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    fn running() -> Turnstile {
        let turnstile = Turnstile::default();
        let own = turnstile.clone();
        tokio::spawn(async move { own.run().await });
        turnstile
    }

    #[tokio::test]
    async fn other_work_overtakes_a_crowd_of_calls_which_keep_their_order() {
        let (turnstile, (done, mut order)) = (running(), unbounded_channel());
        for call in 0..1000 {
            let done = done.clone();
            tokio::spawn(turnstile.pace(async move { done.send(Some(call)).unwrap() }));
        }
        tokio::spawn(async move { done.send(None).unwrap() });
        let mut seen = Vec::new();
        while order.recv_many(&mut seen, 2000).await > 0 {}
        assert!(seen.iter().flatten().copied().eq(0..1000));
        assert!(seen.iter().position(Option::is_none).unwrap() <= 2 * STEPS_PER_TURN);
    }

    #[tokio::test(start_paused = true)]
    async fn higher_priorities_overtake_lower_ones() {
        use Priority::*;
        let (turnstile, (done, mut order)) = (running(), unbounded_channel());
        for priority in [[Low; 1000], [Medium; 1000], [Unspecified; 1000]].concat() {
            let (own, done) = (turnstile.clone(), done.clone());
            tokio::spawn(turnstile.pace(async move {
                assert!(own.enter(priority).await);
                for _ in 0..3 {
                    tokio::task::yield_now().await;
                }
                done.send(priority).unwrap();
            }));
        }
        drop(done);
        let mut seen = Vec::new();
        while order.recv_many(&mut seen, 3000).await > 0 {}
        for (third, priority) in seen.chunks(1000).zip([Unspecified, Medium, Low]) {
            assert!(third.iter().filter(|&&own| own == priority).count() > 800, "{priority:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_low_call_ends_although_high_ones_never_do() {
        let turnstile = running();
        for _ in 0..1000 {
            tokio::spawn(turnstile.pace(async {
                loop {
                    tokio::task::yield_now().await;
                }
            }));
        }
        let own = turnstile.clone();
        let low = async move { (own.enter(Priority::Low).await, tokio::task::yield_now().await).0 };
        assert!(tokio::spawn(turnstile.pace(low)).await.unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn new_work_that_never_gets_its_turn_is_refused_the_lowest_first() {
        let (stalled, started) = (Turnstile::default(), tokio::time::Instant::now());
        (0..CROWD).for_each(|_| drop(tokio::spawn(stalled.pace(async {}))));
        tokio::time::sleep(Duration::from_millis(1)).await;
        let wait = async |priority| (stalled.enter(priority).await, started.elapsed().as_secs());
        assert_eq!(
            tokio::join!(wait(Priority::Low), wait(Priority::High)),
            ((false, 1), (false, 4))
        );
    }
}
