//! Stories of a few transactions, which are named by their age: 1 is the oldest.

use toji_replication::LogId;

use super::*;

struct Story {
    locks: Locks,
    tickets: BTreeMap<u64, Ticket>,
    now: Instant,
}

fn txn(age: u64) -> TxnId {
    TxnId { begin: Timestamp(age), log: LogId::FIRST, pod: 0, incarnation: 0, sequence: 0 }
}

/// `"a"` is a key and `"a..c"` a range. No cell means all of them.
fn claim(mode: Mode, span: &'static str, cell: Option<u32>) -> Claim {
    let span = match span.split_once("..") {
        Some((start, end)) => Span::Range(KeyRange::new(start, end)),
        None => Span::Key(span.into()),
    };
    Claim { span, mode, cells: cell.map_or(CellSet::ALL, |cell| CellSet::EXISTENCE.with(cell)) }
}

fn update(key: &'static str, cell: u32) -> Claim {
    Claim { cells: CellSet::NONE.with(cell), ..claim(Mode::Write, key, None) }
}

impl Story {
    fn new() -> Self {
        Self { locks: Locks::new(1), tickets: BTreeMap::new(), now: Instant::now() }
    }

    fn lock(&mut self, age: u64, claim: Claim) -> &'static str {
        let locker = Locker {
            tag: 0,
            txn: txn(age),
            priority: Timestamp(age),
            ticket: self.tickets.get(&age).copied(),
        };
        let Ok(ticket) = self.locks.enter(&locker, self.now) else { return "wounded" };
        self.tickets.insert(age, ticket);
        match self.locks.acquire(txn(age), &mut &[claim][..]) {
            Ok(None) => "granted",
            Ok(Some(_)) => "waits",
            Err(_) => "moved",
        }
    }
}

#[test]
fn the_younger_waits_and_the_older_wounds() {
    let mut story = Story::new();
    assert_eq!(story.lock(2, claim(Mode::Read, "a", None)), "granted");
    assert_eq!(story.lock(3, claim(Mode::Read, "a", None)), "granted");
    assert_eq!(story.lock(3, claim(Mode::Write, "a", None)), "waits");
    assert_eq!(story.lock(2, claim(Mode::Write, "a", None)), "granted");
    assert_eq!(story.lock(3, claim(Mode::Read, "z", None)), "wounded");
    story.locks.begin_commit(txn(2));
    assert_eq!(story.lock(1, claim(Mode::Read, "a", None)), "waits");
    story.locks.end_commit(txn(2));
    assert_eq!(story.lock(1, claim(Mode::Read, "a", None)), "granted");
    story.locks.wound(txn(1));
    assert!(story.locks.rows.is_empty() && story.locks.sessions.is_empty());
}

#[test]
fn readers_conflict_by_cell_and_writers_by_row() {
    let mut story = Story::new();
    assert_eq!(story.lock(1, claim(Mode::Read, "a", Some(1))), "granted");
    assert_eq!(story.lock(2, update("a", 1)), "waits");
    assert_eq!(story.lock(2, update("a", 2)), "granted");
    assert_eq!(story.lock(3, update("a", 3)), "waits");
    assert_eq!(story.lock(4, claim(Mode::Read, "a", Some(3))), "granted");
}

#[test]
fn a_range_keeps_out_new_rows() {
    let mut story = Story::new();
    assert_eq!(story.lock(1, claim(Mode::Read, "b..d", Some(1))), "granted");
    assert_eq!(story.lock(1, claim(Mode::Read, "c..f", Some(2))), "granted");
    assert_eq!(story.lock(2, claim(Mode::Write, "b", None)), "waits");
    assert_eq!(story.lock(2, claim(Mode::Write, "e", None)), "waits");
    assert_eq!(story.lock(2, claim(Mode::Write, "f", None)), "granted");
    assert_eq!(story.lock(3, claim(Mode::Read, "f..g", None)), "waits");
}

#[test]
fn slot_writers_exclude_all_but_each_other() {
    let mut story = Story::new();
    assert_eq!(story.lock(1, claim(Mode::Slot, "m..p", None)), "granted");
    assert_eq!(story.lock(2, claim(Mode::Slot, "m..p", None)), "granted");
    assert_eq!(story.lock(3, claim(Mode::Read, "n", Some(1))), "waits");
    assert_eq!(story.lock(3, claim(Mode::Write, "n", None)), "waits");
}

#[test]
fn a_prepared_transaction_is_doubted_and_never_wounded() {
    let mut story = Story::new();
    let claims = [claim(Mode::Write, "a", None)];
    story.locks.set_prepared(txn(2), Some((Timestamp(2), &claims, false)), story.now);
    assert_eq!(story.lock(3, claim(Mode::Read, "a", None)), "waits");
    assert_eq!(story.locks.take_overdue(story.now), []);
    assert_eq!(story.lock(1, claim(Mode::Read, "a", None)), "waits");
    assert_eq!(story.locks.take_overdue(story.now), [txn(2)]);
    story.locks.set_prepared(txn(2), None, story.now);
    assert_eq!(story.lock(1, claim(Mode::Read, "a", None)), "granted");
}

#[test]
fn silence_and_fences_take_locks_away() {
    let mut story = Story::new();
    for (age, key) in [(1, "a"), (2, "b"), (3, "c"), (4, "x")] {
        assert_eq!(story.lock(age, claim(Mode::Write, key, None)), "granted");
    }
    story.now += SILENCE_LIMIT * 2;
    [2, 3, 4].into_iter().for_each(|age| story.locks.keep_alive(txn(age), story.now));
    story.locks.take_overdue(story.now);
    assert_eq!(story.lock(1, claim(Mode::Read, "a", None)), "wounded");

    story.locks.begin_commit(txn(3));
    story.locks.fence = Some(KeyRange::new("a", "m"));
    assert!(story.locks.clear_fence().is_some());
    assert_eq!(story.lock(2, claim(Mode::Read, "y", None)), "wounded");
    assert_eq!(story.lock(4, claim(Mode::Read, "d", None)), "moved");
    story.locks.end_commit(txn(3));
    assert!(story.locks.clear_fence().is_none());
}

#[test]
fn only_a_large_transaction_overfills_the_table() {
    let mut story = Story::new();
    assert_eq!(story.lock(1, claim(Mode::Read, "a..c", None)), "granted");
    for row in 0..2000_u32 {
        let span = Span::Key(row.to_be_bytes().to_vec().into());
        assert_eq!(story.lock(2, Claim { span, ..claim(Mode::Read, "", None) }), "granted");
    }
    assert!(story.locks.is_overfull(txn(2), 2000) && !story.locks.is_overfull(txn(2), 2001));
    assert!(!story.locks.is_overfull(txn(1), 2000));
    story.locks.wound(txn(2));
    assert_eq!(story.locks.count, 1);
}

#[test]
fn a_commit_to_a_hot_row_wakes_only_the_next_in_its_queue() {
    let (mut story, write) = (Story::new(), || claim(Mode::Write, "hot", None));
    assert_eq!(story.lock(1, write()), "granted");
    let waits: Vec<_> = (2..6)
        .map(|age| {
            assert_eq!(story.lock(age, write()), "waits");
            story.locks.acquire(txn(age), &mut &[write()][..]).unwrap().unwrap()
        })
        .collect();
    let woken = || waits.iter().map(|wait| wait.0[0].has_changed().is_err()).collect::<Vec<_>>();
    story.locks.end_commit(txn(1));
    assert_eq!(woken(), [true, false, false, false]);
    assert_eq!(story.lock(2, write()), "granted");
    story.locks.end_commit(txn(2));
    assert_eq!(woken(), [true, true, false, false]);
    (3..6).for_each(|age| story.locks.wound(txn(age)));
    assert!(story.locks.queues.is_empty());
}

#[test]
fn every_range_that_meets_a_span_is_found() {
    let keys = ["", "a", "aa", "aaa", "aab", "ab", "aba", "abb", "b", "ba", "bab", "bb", "c"];
    let pairs = keys.iter().flat_map(|start| keys.map(|end| KeyRange::new(*start, end)));
    let ranges: Vec<_> = pairs.filter(|range| !range.is_empty()).collect();
    let points = keys.map(|key| Span::Key(key.into()));
    let spans: Vec<_> = ranges.iter().cloned().map(Span::Range).chain(points).collect();
    let mut story = Story::new();
    for (age, range) in (0..).zip(&ranges) {
        let span = Span::Range(range.clone());
        assert_eq!(story.lock(age, Claim { span, ..claim(Mode::Read, "", None) }), "granted");
    }
    for ended in 0..=ranges.len() as u64 {
        for span in &spans {
            let meeting = (0..)
                .zip(&ranges)
                .filter(|(age, range)| *age >= ended && span.clip(range).is_some());
            let expected: Vec<_> = meeting.map(|(age, _)| Holder::Running(txn(age))).collect();
            assert_eq!(story.locks.holders(span, |_, _| true), expected, "{span:?}");
        }
        story.locks.wound(txn(ended));
    }
}

#[test]
fn a_claim_looks_only_at_the_ranges_near_it() {
    let mut story = Story::new();
    for user in 0..1000_u64 {
        let span = Span::Range(KeyRange::prefix(&user.to_be_bytes()));
        assert_eq!(story.lock(user, Claim { span, ..claim(Mode::Read, "", None) }), "granted");
    }
    let (child, mut nearby) = ([&500_u64.to_be_bytes()[..], b"child"].concat(), Vec::new());
    story.locks.range_holders[Mode::Read as usize].gather(&Span::Key(child.into()), &mut nearby);
    assert_eq!(nearby, [Holder::Running(txn(500))]);
}
