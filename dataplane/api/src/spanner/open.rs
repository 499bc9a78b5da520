//! The read-write transactions that live on this pod.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use toji_database::{Code, Error, Result, Transaction};
use toji_env::Instant;
use toji_proto::google::spanner::v1::MultiplexedSessionPrecommitToken;
use toji_txn::{Committed, TxnId};

use super::dml::Replay;
use super::sessions::SessionName;
use super::tokens::{Token, TransactionId};

/// Some clients never roll back, and any may die. After this long, neither blocks anyone.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

pub struct Open {
    pub transaction: Transaction,
    database: Box<str>,
    /// Held while DML runs.
    pub replay: tokio::sync::Mutex<Replay>,
    /// Held while the commit runs, so that a resent one waits for its answer.
    pub outcome: tokio::sync::Mutex<Option<Result<Committed>>>,
    precommit_tokens: AtomicI32,
}

impl Open {
    pub fn wire_id(&self) -> Vec<u8> {
        let (id, priority) = (self.transaction.id().to_bytes(), self.transaction.priority());
        TransactionId::ReadWrite { id, priority }.encode()
    }

    /// Clients of multiplexed sessions expect these. The commit needs nothing from them.
    pub fn precommit_token(
        &self,
        session: SessionName,
    ) -> Option<MultiplexedSessionPrecommitToken> {
        session.multiplexed.map(|_| {
            let seq_num = self.precommit_tokens.fetch_add(1, Ordering::Relaxed);
            MultiplexedSessionPrecommitToken {
                precommit_token: seq_num.to_be_bytes().into(),
                seq_num,
            }
        })
    }
}

/// Each with when it was last seen in use. It is in use while any call holds it.
#[derive(Default)]
pub struct OpenTransactions(Mutex<BTreeMap<TxnId, (Arc<Open>, Instant)>>);

impl OpenTransactions {
    pub fn add(&self, transaction: Transaction, session: SessionName, now: Instant) -> Arc<Open> {
        let open = Arc::new(Open {
            transaction,
            database: session.database.into(),
            replay: Default::default(),
            outcome: Default::default(),
            precommit_tokens: AtomicI32::new(1),
        });
        self.0.lock().insert(open.transaction.id(), (open.clone(), now));
        open
    }

    pub fn contains(&self, id: TxnId) -> bool {
        self.0.lock().contains_key(&id)
    }

    pub fn get(&self, id: TxnId, session: SessionName, now: Instant) -> Result<Option<Arc<Open>>> {
        let mut transactions = self.0.lock();
        let Some((open, used)) = transactions.get_mut(&id) else { return Ok(None) };
        if *open.database != *session.database {
            return Err(Error::invalid("The transaction belongs to another database"));
        }
        *used = now;
        Ok(Some(open.clone()))
    }

    /// Forgets a transaction, and rolls it back unless its commit has begun.
    pub fn abandon(&self, id: TxnId) {
        let removed = self.0.lock().remove(&id);
        if let Some((open, _)) = removed {
            open.transaction.rollback();
        }
    }

    pub fn abort_idle(&self, now: Instant) {
        let is_idle = |_: &TxnId, (open, used): &mut (Arc<Open>, Instant)| {
            if Arc::strong_count(open) > 1 {
                *used = now;
            }
            now - *used > IDLE_LIMIT
        };
        let idle: Vec<_> = self.0.lock().extract_if(.., is_idle).collect();
        idle.iter().for_each(|(_, (open, _))| open.transaction.rollback());
    }
}

/// For a statement in a transaction that no pod holds.
pub fn forgotten() -> Error {
    let reason = "it has ended, was idle for more than 10 seconds, or its pod has stopped";
    Error::new(Code::Aborted, format!("Transaction was aborted: {reason}"))
}
