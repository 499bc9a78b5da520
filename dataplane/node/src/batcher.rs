use std::future::Future;

use tokio::sync::{mpsc, oneshot};

use crate::Error;

type Waiter<Q, A> = (Q, oneshot::Sender<Result<A, Error>>);

/// Lets concurrent questions share a trip. One trip runs at a time, and nobody joins one that has
/// left: an answer is always newer than its question.
pub struct Batcher<Q, A>(mpsc::UnboundedSender<Waiter<Q, A>>);

impl<Q: Send + 'static, A: Send + 'static> Batcher<Q, A> {
    /// `trip` gives one answer for each question, in order.
    pub fn new<F, Answers>(trip: impl Fn(Vec<Q>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Answers, Error>> + Send,
        Answers: IntoIterator<Item = A>,
    {
        let (sender, mut queue) = mpsc::unbounded_channel::<Waiter<Q, A>>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, usize::MAX).await > 0 {
                let (questions, waiters): (_, Vec<_>) = batch.drain(..).unzip();
                match trip(questions).await {
                    Ok(answers) => {
                        waiters.into_iter().zip(answers).for_each(|(w, a)| drop(w.send(Ok(a))))
                    }
                    Err(error) => {
                        waiters.into_iter().for_each(|w| drop(w.send(Err(error.clone()))))
                    }
                }
            }
        });
        Self(sender)
    }

    pub async fn ask(&self, question: Q) -> Result<A, Error> {
        let (waiter, answer) = oneshot::channel();
        self.0.send((question, waiter)).map_err(|_| Error::NoLeader)?;
        answer.await.map_err(|_| Error::NoLeader)?
    }
}
