//! What a load asks of a leader before it commits its files.

use bytes::Bytes;
use toji_encoding::{CellSet, KeyRange, Span, Timestamp, key};

use super::Leader;
use crate::calls::{Confirm, Locker, Pace, Probe};
use crate::locks::{Claim, Mode};
use crate::state::{Split, State};
use crate::{Error, Page, Ticket};

/// Well below the number at which flushes wait, so that a load does not hold up other writers.
const MOST_RUNS: usize = 16;
const KEYS_PER_PAGE: usize = 1024;

impl Leader {
    pub(crate) async fn pace(&self, _: &Pace) -> Result<u64, Error> {
        self.wants_compaction.notify_one();
        self.wait_for_fewer_runs(MOST_RUNS).await.map_err(|_| Error::Blocked)?;
        Ok(self.state().generation)
    }

    pub(crate) async fn probe(&self, call: &Probe) -> Result<(Option<Bytes>, Ticket), Error> {
        let mut keys: Vec<_> = call.keys.iter().collect();
        let (mode, cells) = match call.wants_rows {
            true => (Mode::Read, CellSet::EXISTENCE),
            false => (Mode::Write, CellSet::NONE),
        };
        let claim = Claim { span: Span::Range(range_of(&keys)), mode, cells };
        let ticket = self.acquire(call.locker, &[claim], false).await?;
        if !call.wants_rows {
            keys = self.sift(&keys).await?;
        }
        let wrong = self.first_unexpected(&keys, call.wants_rows).await?;
        self.confirm(&Confirm(Locker { ticket: Some(ticket), ..call.locker })).await?;
        Ok((wrong, ticket))
    }

    /// Leaves out the keys that the memtables and the files' filters rule out.
    async fn sift<'k>(&self, mut rest: &[&'k [u8]]) -> Result<Vec<&'k [u8]>, Error> {
        let mut doubtful = Vec::new();
        while !rest.is_empty() {
            let look = |state: &State, split: &Split| {
                let keys = &rest[..rest.partition_point(|key| **key < *split.range.end)];
                let (range, mut marks) = (range_of(keys), vec![false; keys.len()]);
                for memtable in state.memtables(split.is_in_sealed).filter(|m| m.has_any_in(&range))
                {
                    for (key, mark) in keys.iter().zip(&mut marks) {
                        *mark |= memtable.get(key, Timestamp::MAX).is_some();
                    }
                }
                (marks, split.tree.clone())
            };
            let first = Span::Key(Bytes::copy_from_slice(rest[0]));
            let (mut marks, tree) =
                self.reader.when_settled(&first, false, Timestamp::MAX, look).await?;
            let keys = rest.split_off(..marks.len()).expect("each mark is for a key");
            self.reader.store.mark_possible(&tree, keys, &mut marks).await?;
            doubtful.extend(keys.iter().zip(marks).filter_map(|(key, mark)| mark.then_some(*key)));
        }
        Ok(doubtful)
    }

    async fn first_unexpected(
        &self,
        mut rest: &[&[u8]],
        wants_rows: bool,
    ) -> Result<Option<Bytes>, Error> {
        while !rest.is_empty() {
            let keys = rest.iter().take(KEYS_PER_PAGE);
            let spans = keys.map(|key| Span::Key(Bytes::copy_from_slice(key))).collect();
            let page = Page {
                spans,
                tags: Vec::new(),
                reverse: false,
                max_rows: usize::MAX,
                fragment: None,
            };
            let rows = self.reader.page(Timestamp::MAX, &page).await?;
            let mut found = rows.found.rows.iter().peekable();
            let mut is_there = |key: &[u8]| found.next_if(|row| row.key == key).is_some();
            let asked = rest.split_off(..rows.spans_begun).expect("each span is for a key");
            if let Some(key) = asked.iter().find(|key| is_there(key) != wants_rows) {
                return Ok(Some(Bytes::copy_from_slice(key)));
            }
            tokio::task::yield_now().await;
        }
        Ok(None)
    }
}

/// From the first of some sorted keys to just after the last.
fn range_of(keys: &[&[u8]]) -> KeyRange {
    KeyRange::new(keys[0].to_vec(), key::successor(keys[keys.len() - 1]))
}
