//! The leader's side of a move: keeping transactions out of a range while it changes hands.

use toji_encoding::KeyRange;

use super::Leader;
use crate::calls::{Adopt, Freeze, Release};
use crate::state::Command;
use crate::{Error, Handoff};

impl Leader {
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
