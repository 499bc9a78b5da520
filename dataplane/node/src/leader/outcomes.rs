//! Telling how a transaction ended, and asking about those that are prepared here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use toji_encoding::{Timestamp, record};
use toji_env::Instant;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Leader;
use crate::calls::{Find, Finish, Settle};
use crate::state::Command;
use crate::{CommitName, Error, Outcome, TxnId};

const CHECK_EVERY: Duration = Duration::from_millis(500);

impl Leader {
    pub(crate) async fn settle(
        &self,
        &Settle { txn, name }: &Settle,
    ) -> Result<Option<Outcome>, Error> {
        if let Some(outcome) = self.outcome(name).await? {
            return Ok(Some(outcome));
        }
        // A commit that is on its way either comes before this in the log, or is refused.
        if !self.state().is_forbidden(&txn) {
            self.propose(Command::Forbid(txn)).await?;
        }
        self.locks.lock().wound(txn);
        let (outcome, horizon) = (self.outcome(name).await?, self.state().horizons.usual());
        if outcome.is_none() && txn.begin < horizon {
            Err(Error::TooOld(horizon))
        } else {
            Ok(outcome)
        }
    }

    pub(crate) async fn find(&self, call: &Find) -> Result<Option<Outcome>, Error> {
        self.check_lease()?;
        self.outcome(call.0).await
    }

    pub(super) async fn outcome(&self, name: CommitName) -> Result<Option<Outcome>, Error> {
        let key = name.key();
        let mut found = self.reader.version(&key, Timestamp::MAX).await?;
        let inherited: Vec<_> = self.state().inherited.trees().cloned().collect();
        for tree in &inherited {
            found = self.reader.store.get(tree, &key, Timestamp::MAX, found).await?;
        }
        let stored = found.and_then(|version| version.value);
        Ok(stored
            .map(|bytes| record::decode(&bytes).expect("outcomes are written only by this code")))
    }

    pub(super) fn match_all_prepared(&self, are_inherited: bool) {
        let mut locks = self.locks.lock();
        let txns: BTreeSet<_> =
            locks.prepared().chain(self.state().prepared.keys().copied()).collect();
        txns.into_iter().for_each(|txn| self.match_prepared(&mut locks, txn, are_inherited));
    }

    pub(super) async fn settle_overdue(self: Arc<Self>) {
        let mut settling = JoinSet::new();
        loop {
            for txn in self.locks.lock().take_overdue(Instant::now()) {
                settling.spawn(self.clone().settle_prepared(txn));
            }
            while settling.try_join_next().is_some() {}
            timeout(CHECK_EVERY, self.has_doubts.notified()).await.ok();
        }
    }

    async fn settle_prepared(self: Arc<Self>, txn: TxnId) {
        while let Some((decider, name)) =
            { self.state().prepared.get(&txn).map(|p| (p.decider, p.name)) }
        {
            let settled = async {
                let outcome = match self.deciders.settle(decider, Settle { txn, name }).await {
                    // No outcome expires while its transaction is prepared anywhere, so it has none.
                    Err(Error::TooOld(_)) => None,
                    result => result?,
                };
                let committed_at =
                    outcome.filter(|outcome| outcome.txn == txn).map(|outcome| outcome.timestamp);
                tracing::debug!(
                    committed = committed_at.is_some(),
                    "a node settled a prepared transaction"
                );
                self.finish(&Finish { txn, committed_at }).await
            };
            if settled.await.is_err() {
                sleep(CHECK_EVERY / 5).await;
            }
        }
    }
}
