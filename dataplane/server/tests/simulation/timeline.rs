//! Replays the commits in the order of their timestamps, against what was read at each timestamp.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use toji_encoding::Timestamp;

/// Each transaction leaves its number in some ledgers or as a gift, and nothing removes it.
#[derive(Default)]
pub struct Timeline {
    /// Of those that were acknowledged.
    committed: RefCell<BTreeMap<u64, Timestamp>>,
    latest: Cell<Timestamp>,
    aborted: RefCell<BTreeSet<u64>>,
    snapshots: RefCell<Vec<(Timestamp, Vec<Vec<u64>>)>>,
}

impl Timeline {
    /// The latest timestamp that a client has been told. Whatever begins now comes after it.
    pub fn latest(&self) -> Timestamp {
        self.latest.get()
    }

    pub fn told(&self, at: Timestamp) {
        self.latest.update(|latest| latest.max(at));
    }

    /// `floor` was the latest timestamp when its commit was first sent.
    pub fn committed(&self, number: u64, floor: Timestamp, at: Timestamp) {
        assert!(floor < at, "{number} committed at {at:?}, in the past of {floor:?}");
        self.told(at);
        self.committed.borrow_mut().insert(number, at);
    }

    pub fn aborted(&self, number: u64) {
        self.aborted.borrow_mut().insert(number);
    }

    /// `lists` are every ledger, and every gift as a list of its own.
    pub fn saw(&self, at: Timestamp, lists: Vec<Vec<u64>>) {
        self.snapshots.borrow_mut().push((at, lists));
    }

    pub fn check(&self) {
        let (committed, aborted) = (self.committed.borrow(), self.aborted.borrow());
        for (at, lists) in self.snapshots.take() {
            let seen: BTreeSet<_> = lists.iter().flatten().copied().collect();
            assert_eq!(seen.intersection(&aborted).next(), None, "it was said to have aborted");
            for (number, timestamp) in committed.iter() {
                let is_due = *timestamp <= at;
                assert_eq!(seen.contains(number), is_due, "{number} of {timestamp:?}, at {at:?}");
            }
            for list in lists {
                let timestamps = list.iter().filter_map(|number| committed.get(number));
                assert!(timestamps.is_sorted_by(|a, b| a < b), "{list:?} is out of order");
            }
        }
    }
}
