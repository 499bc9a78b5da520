//! The leader's locks, under wound-wait: an older transaction takes a lock from a younger one,
//! and a younger one waits for an older, so there are no deadlocks. Nothing here waits or does I/O.

mod prefixes;
mod ranges;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use bytes::Bytes;
use prefixes::Prefixes;
use ranges::Ranges;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use toji_encoding::{CellSet, KeyRange, Span, Timestamp};
use toji_env::Instant;
use tokio::sync::watch;

use crate::calls::Locker;
use crate::{Error, LockRequest, Ticket, TxnId};

/// A transaction's pod speaks for it every second, so after this long that pod is taken for dead.
const SILENCE_LIMIT: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    Read,
    /// Writers exclude each other by row, because each writes the whole row back.
    Write,
    /// Covers every key that a commit timestamp could give. Two such writers never collide.
    Slot,
}

const MODES: [Mode; 3] = [Mode::Read, Mode::Write, Mode::Slot];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub span: Span,
    pub mode: Mode,
    pub cells: CellSet,
}

impl Claim {
    fn conflicts(&self, mode: Mode, cells: CellSet) -> bool {
        match (self.mode, mode) {
            (Mode::Read, Mode::Read) | (Mode::Slot, Mode::Slot) => false,
            (Mode::Read, _) | (_, Mode::Read) => self.cells.meets(cells),
            _ => true,
        }
    }
}

/// A move can bring a transaction's prepared part to a node where another part is still running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Running(TxnId),
    Prepared(TxnId),
}

impl Holder {
    fn txn(self) -> TxnId {
        let (Self::Running(txn) | Self::Prepared(txn)) = self;
        txn
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Can be wounded.
    Active,
    /// Has all its locks, and waits only for the log.
    Committing,
    Prepared,
    /// Prepared, and its deciding log is to be asked to abort it unless it has committed.
    Doubted,
    Settling,
}

struct Session {
    ticket: Ticket,
    priority: Timestamp,
    tag: u32,
    phase: Phase,
    keys: Vec<Bytes>,
    /// By mode.
    ranges: [Ranges; 3],
    /// Where it is listed for those ranges.
    prefixes: Vec<(Mode, Bytes)>,
    heard: Instant,
    /// The row in whose queue it stands.
    awaited: Option<Bytes>,
    /// Dropped when the session ends or steps back, which wakes all who wait for it.
    change: Option<watch::Sender<()>>,
}

impl Session {
    fn count(&self) -> usize {
        let ranges: usize = self.ranges.iter().map(Ranges::count).sum();
        self.keys.len() + ranges.max(self.prefixes.len())
    }
}

/// Ends when it is worth trying again.
pub struct Wait(SmallVec<watch::Receiver<()>, 2>);

impl Wait {
    pub async fn over(mut self) {
        let changes = self.0.iter_mut().map(|session| Box::pin(session.changed()));
        drop(futures::future::select_all(changes).await);
    }
}

type Holds = SmallVec<(Holder, Mode, CellSet), 1>;

#[derive(Default)]
pub struct Locks {
    tenure: u64,
    last_serial: u64,
    /// The sum of the sessions' counts.
    count: usize,
    sessions: BTreeMap<Holder, Session>,
    rows: BTreeMap<Bytes, Holds>,
    /// By mode.
    range_holders: [Prefixes; 3],
    /// Who waits for each row, the oldest first.
    queues: BTreeMap<(Bytes, Timestamp, TxnId), (Mode, CellSet)>,
    /// A range that is changing hands, in which no new lock is given.
    pub fence: Option<KeyRange>,
    /// Set when some prepared transaction has become doubted.
    pub has_doubts: bool,
}

impl Locks {
    pub fn new(tenure: u64) -> Self {
        Self { tenure, ..Self::default() }
    }

    /// Finds or opens a transaction's session, and checks that it has not lost an earlier one.
    pub fn enter(&mut self, locker: &Locker, now: Instant) -> Result<Ticket, Error> {
        let holder = Holder::Running(locker.txn);
        if locker.ticket.is_none() && !self.sessions.contains_key(&holder) {
            return Ok(self.open(holder, (locker.priority, locker.tag), Phase::Active, now));
        }
        let session = self.sessions.get_mut(&holder).ok_or(Error::Wounded)?;
        if session.phase != Phase::Active
            || locker.ticket.is_some_and(|ticket| ticket != session.ticket)
        {
            return Err(Error::Wounded);
        }
        session.heard = now;
        Ok(session.ticket)
    }

    /// Takes the locks for an entered transaction, removing each claim that it gets from `claims`.
    pub fn acquire(&mut self, txn: TxnId, claims: &mut &[Claim]) -> Result<Option<Wait>, Error> {
        let own = Holder::Running(txn);
        let rank = (self.sessions[&own].priority, txn);
        self.leave_queue(own);
        while let Some(claim) = claims.first() {
            if self.fence.as_ref().is_some_and(|fence| claim.span.clip(fence).is_some()) {
                return Err(Error::Moved);
            }
            let mut blocker = None;
            for other in self.holders(&claim.span, |mode, cells| claim.conflicts(mode, cells)) {
                let Some(session) = self.sessions.get_mut(&other).filter(|_| other.txn() != txn)
                else {
                    continue;
                };
                match (rank < (session.priority, other.txn()), session.phase) {
                    (true, Phase::Active) => self.close(other),
                    (true, Phase::Prepared) => {
                        (session.phase, self.has_doubts, blocker) =
                            (Phase::Doubted, true, Some(other));
                    }
                    _ => blocker = Some(other),
                }
            }
            if let Some(blocker) = blocker {
                let awaited = self.join_queue(rank, claim).unwrap_or(blocker);
                return Ok(Some(self.wait_for(&[awaited, own])));
            }
            self.grant(own, claim);
            *claims = &claims[1..];
        }
        Ok(None)
    }

    /// Gives the waiter just ahead, if that one will be in the way too. Waiting for it instead
    /// means that a commit to a hot row wakes one waiter, and not all.
    fn join_queue(&mut self, (priority, txn): (Timestamp, TxnId), claim: &Claim) -> Option<Holder> {
        let Span::Key(key) = &claim.span else { return None };
        self.sessions.get_mut(&Holder::Running(txn))?.awaited = Some(key.clone());
        let place = (key.clone(), priority, txn);
        self.queues.insert(place.clone(), (claim.mode, claim.cells));
        let ((row, _, ahead), &(mode, cells)) = self.queues.range(..place).next_back()?;
        (row == key && claim.conflicts(mode, cells)).then_some(Holder::Running(*ahead))
    }

    fn leave_queue(&mut self, holder: Holder) {
        if let Some(session) = self.sessions.get_mut(&holder)
            && let Some(key) = session.awaited.take()
        {
            self.queues.remove(&(key, session.priority, holder.txn()));
        }
    }

    /// A lock of another transaction that is in a claim's way, with the cells that they dispute.
    pub fn obstacle(&self, txn: TxnId, claim: &Claim) -> Option<LockRequest> {
        MODES.into_iter().rev().find_map(|wanted| {
            let matters = |mode, cells| mode == wanted && claim.conflicts(mode, cells);
            let holder = self.holders(&claim.span, matters).into_iter().find(|h| h.txn() != txn)?;
            Some(LockRequest { mode: wanted, cells: claim.cells, tag: self.sessions[&holder].tag })
        })
    }

    /// Whether there are more than `most` locks, and this transaction is one of those with many.
    pub fn is_overfull(&self, txn: TxnId, most: usize) -> bool {
        const MANY: usize = 1000;
        self.count > most
            && self
                .sessions
                .get(&Holder::Running(txn))
                .is_some_and(|session| session.count() > MANY)
    }

    /// From here on the transaction cannot be wounded.
    pub fn begin_commit(&mut self, txn: TxnId) {
        self.set_phase(Holder::Running(txn), Phase::Committing);
    }

    /// Takes back [`Self::begin_commit`], and keeps the locks.
    pub fn postpone_commit(&mut self, txn: TxnId) {
        self.set_phase(Holder::Running(txn), Phase::Active);
    }

    /// Releases the locks of a transaction that was committing.
    pub fn end_commit(&mut self, txn: TxnId) {
        self.close(Holder::Running(txn));
    }

    /// Releases the locks of a transaction, unless it is committing.
    pub fn wound(&mut self, txn: TxnId) {
        let holder = Holder::Running(txn);
        if self.sessions.get(&holder).is_some_and(|session| session.phase == Phase::Active) {
            self.close(holder);
        }
    }

    /// Wounds all who run in the fenced range, and waits for any that are committing.
    pub fn clear_fence(&mut self) -> Option<Wait> {
        let mut running = self.holders(&Span::Range(self.fence.clone()?), |_, _| true);
        running.retain(|holder| matches!(holder, Holder::Running(_)));
        running.iter().for_each(|holder| self.wound(holder.txn()));
        let committing = running.into_iter().find(|holder| self.sessions.contains_key(holder))?;
        Some(self.wait_for(&[committing]))
    }

    /// All that a running transaction holds.
    pub fn claims_of(&self, txn: TxnId) -> Vec<Claim> {
        let holder = Holder::Running(txn);
        let session = &self.sessions[&holder];
        let rows = session.keys.iter().flat_map(|key| {
            let own = self.rows[key].iter().filter(move |hold| hold.0 == holder);
            own.map(|&(_, mode, cells)| Claim { span: Span::Key(key.clone()), mode, cells })
        });
        let ranges = MODES.into_iter().flat_map(|mode| {
            let ranges = session.ranges[mode as usize].iter();
            ranges.map(move |(range, cells)| Claim { span: Span::Range(range), mode, cells })
        });
        rows.chain(ranges).collect()
    }

    /// Makes a transaction's prepared locks match the log. One that this leader did not prepare
    /// itself is doubted at once, since its pod may have told someone else how it ended.
    pub fn set_prepared(
        &mut self,
        txn: TxnId,
        logged: Option<(Timestamp, &[Claim], bool)>,
        now: Instant,
    ) {
        let holder = Holder::Prepared(txn);
        let tag = self.sessions.get(&Holder::Running(txn)).map_or(0, |session| session.tag);
        self.close(holder);
        if let Some((priority, claims, is_inherited)) = logged {
            self.has_doubts |= is_inherited;
            self.open(
                holder,
                (priority, tag),
                if is_inherited { Phase::Doubted } else { Phase::Prepared },
                now,
            );
            claims.iter().for_each(|claim| self.grant(holder, claim));
        }
    }

    pub fn prepared(&self) -> impl Iterator<Item = TxnId> {
        self.sessions
            .keys()
            .filter(|holder| matches!(holder, Holder::Prepared(_)))
            .map(|holder| holder.txn())
    }

    pub fn keep_alive(&mut self, txn: TxnId, now: Instant) {
        for holder in [Holder::Running(txn), Holder::Prepared(txn)] {
            self.sessions.entry(holder).and_modify(|session| session.heard = now);
        }
    }

    /// Wounds the silent, and returns the prepared transactions that are now to be settled.
    pub fn take_overdue(&mut self, now: Instant) -> Vec<TxnId> {
        self.has_doubts = false;
        let (mut silent, mut overdue) = (Vec::new(), Vec::new());
        for (holder, session) in &mut self.sessions {
            match (session.phase, now > session.heard + SILENCE_LIMIT) {
                (Phase::Active, true) => silent.push(*holder),
                (Phase::Prepared, true) | (Phase::Doubted, _) => {
                    session.phase = Phase::Settling;
                    overdue.push(holder.txn());
                }
                _ => {}
            }
        }
        silent.into_iter().for_each(|holder| self.close(holder));
        overdue
    }

    /// Those whose locks in `span` are of a kind that `matters`. One may be listed twice.
    fn holders(&self, span: &Span, matters: impl Fn(Mode, CellSet) -> bool) -> Vec<Holder> {
        let mut holders = Vec::new();
        let mut add = |holds: &Holds| {
            holders.extend(holds.iter().filter(|hold| matters(hold.1, hold.2)).map(|hold| hold.0))
        };
        match span {
            Span::Key(key) => self.rows.get(key).into_iter().for_each(add),
            Span::Range(range) => {
                let bounds = (Bound::Included(&*range.start), Bound::Excluded(&*range.end));
                self.rows.range::<[u8], _>(bounds).for_each(|(_, holds)| add(holds));
            }
        }
        let mut nearby = Vec::new();
        for mode in MODES.into_iter().filter(|mode| matters(*mode, CellSet::ALL)) {
            self.range_holders[mode as usize].gather(span, &mut nearby);
        }
        nearby.sort_unstable();
        nearby.dedup();
        holders.extend(nearby.into_iter().filter(|holder| {
            let ranges = &self.sessions[holder].ranges;
            MODES.into_iter().any(|mode| {
                ranges[mode as usize].cells_in(span).is_some_and(|cells| matters(mode, cells))
            })
        }));
        holders
    }

    fn open(
        &mut self,
        holder: Holder,
        (priority, tag): (Timestamp, u32),
        phase: Phase,
        heard: Instant,
    ) -> Ticket {
        self.last_serial += 1;
        let ticket = Ticket { tenure: self.tenure, serial: self.last_serial };
        let (keys, ranges, prefixes) = Default::default();
        self.sessions.insert(
            holder,
            Session {
                ticket,
                priority,
                tag,
                phase,
                keys,
                ranges,
                prefixes,
                heard,
                awaited: None,
                change: None,
            },
        );
        ticket
    }

    fn grant(&mut self, holder: Holder, Claim { span, mode, cells }: &Claim) {
        let session = self.sessions.get_mut(&holder).expect("only a session is granted locks");
        let before = session.count();
        match span {
            // It holds nothing, and would widen the ranges that it overlaps.
            Span::Range(_) if (*mode, *cells) == (Mode::Read, CellSet::NONE) => {}
            Span::Range(range) => {
                session.ranges[*mode as usize].add(range.clone(), *cells);
                let listed = self.range_holders[*mode as usize].insert(range, holder);
                session.prefixes.extend(listed.map(|prefix| (*mode, prefix)));
            }
            Span::Key(key) => {
                let holds = self.rows.entry(key.clone()).or_default();
                if holds.iter().all(|hold| hold.0 != holder) {
                    session.keys.push(key.clone());
                }
                match holds.iter_mut().find(|hold| (hold.0, hold.1) == (holder, *mode)) {
                    Some(hold) => hold.2 = hold.2.union(*cells),
                    None => holds.push((holder, *mode, *cells)),
                }
            }
        }
        self.count = self.count + session.count() - before;
    }

    fn set_phase(&mut self, holder: Holder, phase: Phase) {
        if let Some(session) = self.sessions.get_mut(&holder) {
            session.phase = phase;
            session.change.take_if(|_| phase == Phase::Active);
        }
    }

    fn close(&mut self, holder: Holder) {
        self.leave_queue(holder);
        let Some(session) = self.sessions.remove(&holder) else { return };
        self.count -= session.count();
        for (mode, prefix) in session.prefixes {
            self.range_holders[mode as usize].remove(&prefix, holder);
        }
        for key in session.keys {
            if let std::collections::btree_map::Entry::Occupied(mut holds) = self.rows.entry(key) {
                holds.get_mut().retain(|hold| hold.0 != holder);
                if holds.get().is_empty() {
                    holds.remove();
                }
            }
        }
    }

    fn wait_for(&mut self, holders: &[Holder]) -> Wait {
        let subscribe = |holder| {
            Some(self.sessions.get_mut(holder)?.change.get_or_insert_default().subscribe())
        };
        Wait(holders.iter().filter_map(subscribe).collect())
    }
}
