//! The leader's side of placement: dividing and merging splits, and handing them over.

use toji_encoding::KeyRange;
use toji_storage::Tree;

use super::Leader;
use crate::calls::{
    Adopt, Describe, Divide, Freeze, HandOver, Merge, Release, SplitSummary, Unload,
};
use crate::state::{Command, Split, State};
use crate::{CommitName, Error, Handoff};

/// What is still in memory travels through the target's log while the range is out of service.
const MAX_TAIL_BYTES: usize = 512 << 10;

impl Leader {
    pub(crate) async fn describe(
        &self,
        call: &Describe,
    ) -> Result<Option<(u64, Vec<SplitSummary>)>, Error> {
        self.check_lease()?;
        let state = self.state();
        let summary = |Split { range, tree, .. }: &Split| {
            let middle = (tree.bytes() > call.large_bytes).then(|| tree.middle()).flatten();
            SplitSummary { range: range.clone(), bytes: tree.bytes(), middle }
        };
        let summaries =
            || state.splits().filter(|split| !split.holds_outcomes()).map(summary).collect();
        Ok((call.known_version != Some(state.splits_version))
            .then(|| (state.splits_version, summaries())))
    }

    pub(crate) async fn divide(&self, Divide(keys): &Divide) -> Result<(), Error> {
        self.propose_all(&keys.iter().cloned().map(Command::Divide).collect::<Vec<_>>())
            .await
            .map(drop)
    }

    pub(crate) async fn merge(&self, Merge(keys): &Merge) -> Result<(), Error> {
        let verdicts =
            self.propose_all(&keys.iter().cloned().map(Command::Merge).collect::<Vec<_>>()).await?;
        // A flush that has rows of only one of two splits keeps them apart until it is done.
        if verdicts.contains(&true) { Ok(()) } else { self.flush_if(|_| false).await.map(drop) }
    }

    pub(crate) async fn hand_over(&self, HandOver(address): &HandOver) -> Result<(), Error> {
        self.replica.hand_over(Some(address)).await;
        Ok(())
    }

    pub(crate) async fn unload(&self, Unload(range): &Unload) -> Result<Vec<Tree>, Error> {
        let has_long_tail = |state: &State| {
            state.memtables(true).any(|memtable| {
                memtable.exceeds(range, MAX_TAIL_BYTES)
                    || memtable.exceeds(&CommitName::requests(), MAX_TAIL_BYTES)
            })
        };
        if has_long_tail(&self.state()) {
            self.flush_if(has_long_tail).await?;
        }
        let state = self.state();
        let going =
            state.splits().filter(|split| split.holds_outcomes() || split.range.overlaps(range));
        Ok(going.map(|split| split.tree.clone()).collect())
    }

    pub(crate) async fn freeze(&self, Freeze(moving): &Freeze) -> Result<Handoff, Error> {
        self.fenced(&moving.range, Command::Freeze(moving.clone())).await?;
        self.state().handoff(moving).ok_or(Error::Moved)
    }

    pub(crate) async fn adopt(&self, Adopt(moving, handoff): &Adopt) -> Result<(), Error> {
        self.fenced(&moving.range, Command::Adopt(moving.clone(), handoff.clone())).await
    }

    pub(crate) async fn release(&self, Release(moving): &Release) -> Result<(), Error> {
        self.propose(Command::Release(moving.clone())).await.map(drop)
    }

    /// Keeps transactions out of a range while it changes hands.
    /// If this is dropped midway, the fence stays up until the step is repeated.
    async fn fenced(&self, range: &KeyRange, command: Command) -> Result<(), Error> {
        let _turn = self.one_move.lock().await;
        self.locks.lock().fence = Some(range.clone());
        while let Some(wait) = { self.locks.lock().clear_fence() } {
            self.tenure.during(wait.over()).await?;
        }
        let brings_prepared = matches!(command, Command::Adopt(..));
        self.propose(command).await?;
        if brings_prepared {
            self.match_all_prepared(false);
        }
        self.locks.lock().fence = None;
        Ok(())
    }
}
