//! A transaction's calls, up to the point where the pipeline takes it.

use toji_encoding::{CellSet, Span, Timestamp, row};
use toji_env::Instant;

use super::Leader;
use super::pipeline::Work;
use crate::calls::{Commit, Confirm, Finish, KeepAlive, LockedRead, Locker, Prepare};
use crate::locks::{Claim, Mode};
use crate::read::WAIT_LIMIT;
use crate::state::Prepared;
use crate::{Change, Error, Expect, LockRequest, Outcome, Placed, Rows, Ticket, TxnId};

/// Enough for the reads of the largest commit.
const LEAST_LOCK_LIMIT: usize = 250_000;

/// Locks that cannot be wounded, and so must be released if their commit goes no further.
struct Committing<'a> {
    leader: &'a Leader,
    txn: TxnId,
    ticket: Ticket,
}

impl Drop for Committing<'_> {
    fn drop(&mut self) {
        self.leader.locks.lock().end_commit(self.txn);
    }
}

impl Committing<'_> {
    async fn submit(self, work: Work) -> Result<Timestamp, Error> {
        let (leader, txn) = (self.leader, self.txn);
        // The pipeline releases the locks, even if this call is dropped.
        std::mem::forget(self);
        leader.submit(txn, work).await
    }
}

impl Leader {
    pub(crate) async fn locked_read(&self, call: &LockedRead) -> Result<(Rows, Ticket), Error> {
        let most_locks = LEAST_LOCK_LIMIT.max(self.memtable_bytes() / 64);
        if self.locks.lock().is_overfull(call.locker.txn, most_locks) {
            return Err(Error::TooManyLocks);
        }
        let mode = if call.lock.exclusive { Mode::Write } else { Mode::Read };
        let claim = |span: &Span| Claim { span: span.clone(), mode, cells: call.lock.cells };
        let claims: Vec<_> = call.page.spans.iter().map(claim).collect();
        let ticket = self.acquire(call.locker, &claims, false).await?;
        let rows = self.reader.page(Timestamp::MAX, &call.page).await?;
        // Rows that were read after a wound may not fit those read before it.
        self.confirm(&Confirm(Locker { ticket: Some(ticket), ..call.locker })).await?;
        Ok((rows, ticket))
    }

    pub(crate) async fn confirm(&self, Confirm(locker): &Confirm) -> Result<(), Error> {
        self.locks.lock().enter(locker, Instant::now())?;
        self.check_lease()
    }

    pub(crate) async fn commit(&self, call: &Commit) -> Result<Outcome, Error> {
        let mut claims: Vec<_> = call.writes.iter().map(Placed::claim).collect();
        if let Some(anchor) = &call.anchor {
            // Resends take turns, and the anchor stays on this node until one of them is applied.
            claims.push(Claim {
                span: Span::Key(call.name.key()),
                mode: Mode::Write,
                cells: CellSet::ALL,
            });
            claims.push(Claim {
                span: Span::Key(anchor.clone()),
                mode: Mode::Read,
                cells: CellSet::NONE,
            });
        }
        let committing = self.begin_commit(call.locker, &claims).await?;
        if call.anchor.is_some()
            && let Some(outcome) = self.outcome(call.name).await?
        {
            tracing::debug!("a resent request had been committed");
            return Ok(outcome);
        }
        let writes = self.resolve(&call.writes, call.locker.txn).await?;
        let Commit { name, catalog, note, .. } = *call;
        let work = Work::Commit { name, catalog, note, writes, ticket: committing.ticket };
        Ok(Outcome { txn: call.locker.txn, timestamp: committing.submit(work).await?, note })
    }

    pub(crate) async fn prepare(&self, call: &Prepare) -> Result<(), Error> {
        let claims: Vec<_> = call.writes.iter().map(Placed::claim).collect();
        let committing = self.begin_commit(call.locker, &claims).await?;
        let writes = self.resolve(&call.writes, call.locker.txn).await?;
        let claims = self.locks.lock().claims_of(call.locker.txn);
        tracing::debug!("preparing");
        let Prepare { name, decider, locker: Locker { priority, .. }, .. } = *call;
        let prepared = Prepared { name, decider, priority, claims, writes, index: 0 };
        committing.submit(Work::Prepare(prepared)).await.map(|_| tracing::debug!("prepared"))
    }

    pub(crate) async fn finish(&self, &Finish { txn, committed_at }: &Finish) -> Result<(), Error> {
        self.locks.lock().wound(txn);
        if self.state().prepared.contains_key(&txn) {
            tracing::debug!("finishing a prepared transaction");
            self.submit(txn, Work::Finish { committed_at }).await?;
        }
        Ok(())
    }

    pub(crate) async fn keep_alive(&self, call: &KeepAlive) -> Result<(), Error> {
        let (mut locks, now) = (self.locks.lock(), Instant::now());
        call.0.iter().for_each(|&txn| locks.keep_alive(txn, now));
        Ok(())
    }

    async fn begin_commit(
        &self,
        locker: Locker,
        claims: &[Claim],
    ) -> Result<Committing<'_>, Error> {
        self.wait_for_room().await?;
        let ticket = self.acquire(locker, claims, true).await?;
        Ok(Committing { leader: self, txn: locker.txn, ticket })
    }

    pub(super) async fn acquire(
        &self,
        mut locker: Locker,
        mut claims: &[Claim],
        commits: bool,
    ) -> Result<Ticket, Error> {
        let started = Instant::now();
        let mut now = started;
        loop {
            let (wait, obstacle) = {
                let mut locks = self.locks.lock();
                let state = self.state();
                if state.is_forbidden(&locker.txn) {
                    locks.wound(locker.txn);
                    return Err(Error::Forbidden);
                }
                if !claims.iter().all(|claim| state.serves(&claim.span)) {
                    return Err(Error::Moved);
                }
                let ticket = locks.enter(&locker, now)?;
                locker.ticket = Some(ticket);
                let wait = locks.acquire(locker.txn, &mut claims)?;
                if locks.has_doubts {
                    self.has_doubts.notify_one();
                }
                let Some(wait) = wait else {
                    if commits {
                        locks.begin_commit(locker.txn);
                    }
                    return Ok(ticket);
                };
                (wait, locks.obstacle(locker.txn, &claims[0]))
            };
            let waited =
                tokio::time::timeout_at(started + WAIT_LIMIT, self.tenure.during(wait.over()));
            let (waited, Claim { span, mode, cells }) = (Box::pin(waited).await, &claims[0]);
            let since = std::mem::replace(&mut now, Instant::now());
            let own = LockRequest { mode: *mode, cells: *cells, tag: locker.tag };
            self.reader.sampler.activity.wait(span, now - since, [own, obstacle.unwrap_or(own)]);
            waited.map_err(|_| Error::Blocked)?.map_err(|_| Error::NoLeader)?;
        }
    }

    /// Checks what each write expects, and turns patches into whole rows, under their locks.
    async fn resolve(&self, writes: &[Placed], txn: TxnId) -> Result<Vec<Placed>, Error> {
        let mut resolved = Vec::with_capacity(writes.len());
        for (position, placed) in writes.iter().enumerate() {
            self.reader.sampler.write(placed, txn.begin);
            let mut placed = placed.clone();
            let write = &mut placed.write;
            let needs_row =
                write.expect != Expect::Anything || matches!(write.change, Change::Merge(_));
            let current = match &placed.span {
                Span::Key(key) if needs_row => self.reader.version(key, Timestamp::MAX).await?,
                _ => None,
            };
            let current = current.and_then(|version| version.value);
            if matches!(
                (write.expect, &current),
                (Expect::Present, None) | (Expect::Absent, Some(_))
            ) {
                return self.check_lease().and(Err(Error::Unexpected(position)));
            }
            match &write.change {
                Change::Check => continue,
                Change::Merge(patch) => {
                    let merged = row::merge(&current.unwrap_or_default(), patch);
                    write.change =
                        Change::Put(merged.expect("rows are written only by this code").into());
                }
                _ => {}
            }
            resolved.push(placed);
        }
        Ok(resolved)
    }
}
