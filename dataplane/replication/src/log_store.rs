//! The log as openraft sees it. It is short, so all of it is in memory; one task writes it behind.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toji_env::Disk;
use tokio::sync::{mpsc, oneshot};

use crate::Types;
use crate::segments::{self, Segments};

/// The most that is sent to a follower in one call, so that its answers keep coming.
const MAX_READ_BYTES: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
enum Record {
    Entry(EntryOf<Types>),
    Vote(VoteOf<Types>),
    TruncateFrom(u64),
    Purge(LogIdOf<Types>),
}

impl segments::Record for Record {
    fn index(&self) -> Option<u64> {
        match self {
            Self::Entry(entry) => Some(entry.log_id.index),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Log {
    entries: VecDeque<EntryOf<Types>>,
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
}

impl Log {
    fn change(&mut self, record: Record) {
        match record {
            Record::Entry(entry) => {
                self.entries.truncate(self.position(entry.log_id.index));
                self.entries.push_back(entry);
            }
            Record::Vote(vote) => self.vote = Some(vote),
            Record::TruncateFrom(index) => self.entries.truncate(self.position(index)),
            Record::Purge(id) => {
                self.entries.drain(..self.position(id.index + 1));
                self.purged = Some(id);
            }
        }
    }

    fn position(&self, index: u64) -> usize {
        self.entries.partition_point(|entry| entry.log_id.index < index)
    }

    fn range(&self, range: impl RangeBounds<u64>) -> impl Iterator<Item = &EntryOf<Types>> {
        let first = match range.start_bound() {
            Bound::Included(&index) | Bound::Excluded(&index) => self.position(index),
            Bound::Unbounded => 0,
        };
        let skipped = |bound, index| bound == Bound::Excluded(index);
        let start = range.start_bound().cloned();
        (self.entries.range(first..))
            .skip_while(move |entry| skipped(start, entry.log_id.index))
            .take_while(move |entry| range.contains(&entry.log_id.index))
    }
}

enum Waiter {
    Append(IOFlushed<Types>),
    Other(oneshot::Sender<io::Result<()>>),
}

#[derive(Clone)]
pub struct LogStore {
    log: Arc<Mutex<Log>>,
    writes: mpsc::UnboundedSender<(Vec<Record>, Waiter)>,
}

impl LogStore {
    pub async fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let mut log = Log::default();
        let segments = Segments::open(disk, |record| log.change(record)).await?;
        let (writes, queue) = mpsc::unbounded_channel();
        let heading = Log { entries: VecDeque::new(), ..log };
        tokio::spawn(write_behind(segments, heading, queue));
        Ok(Self { log: Arc::new(Mutex::new(log)), writes })
    }

    fn submit(&self, records: Vec<Record>, waiter: Waiter) -> io::Result<()> {
        let mut log = self.log.lock();
        records.iter().for_each(|record| log.change(record.clone()));
        self.writes.send((records, waiter)).map_err(|_| stopped())
    }

    async fn write(&self, record: Record) -> io::Result<()> {
        let (waiter, written) = oneshot::channel();
        self.submit(vec![record], Waiter::Other(waiter))?;
        written.await.map_err(|_| stopped())?
    }
}

fn stopped() -> io::Error {
    io::Error::other("an earlier write to the log failed")
}

/// All that is waiting shares one sync. `heading` is what each file must begin with.
async fn write_behind(
    mut segments: Segments,
    mut heading: Log,
    mut queue: mpsc::UnboundedReceiver<(Vec<Record>, Waiter)>,
) {
    let mut writes = Vec::new();
    while queue.recv_many(&mut writes, 256).await > 0 {
        let mut records = Vec::new();
        if segments.is_at_boundary() {
            records.extend(heading.vote.map(Record::Vote));
            records.extend(heading.purged.map(Record::Purge));
        }
        writes.iter_mut().for_each(|(own, _)| records.append(own));
        let purged_before = heading.purged;
        let others = records.iter().filter(|record| !matches!(record, Record::Entry(_)));
        others.for_each(|record| heading.change(record.clone()));

        let mut result = segments.write(&records).await;
        if let Some(purged) =
            heading.purged.filter(|_| heading.purged != purged_before && result.is_ok())
        {
            result = segments.cut(purged.index).await;
        }
        for (_, waiter) in writes.drain(..) {
            let result =
                result.as_ref().copied().map_err(|error| io::Error::other(error.to_string()));
            match waiter {
                Waiter::Append(callback) => callback.io_completed(result),
                Waiter::Other(waiter) => drop(waiter.send(result)),
            }
        }
        if result.is_err() {
            return;
        }
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.log.lock().range(range).cloned().collect())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let mut bytes = 0;
        let has_room = |entry: &&EntryOf<Types>| {
            let had_room = bytes < MAX_READ_BYTES;
            if let EntryPayload::Normal(command) = &entry.payload {
                bytes += command.0.len();
            }
            had_room
        };
        Ok(self.log.lock().range(start..end).take_while(has_room).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.log.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.log.lock();
        let last_log_id = log.entries.back().map(|entry| entry.log_id).or(log.purged);
        Ok(LogState { last_purged_log_id: log.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(Record::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        self.submit(entries.into_iter().map(Record::Entry).collect(), Waiter::Append(callback))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(Record::TruncateFrom(last.map_or(0, |id| id.index + 1))).await
    }

    async fn purge(&mut self, id: LogIdOf<Types>) -> io::Result<()> {
        self.write(Record::Purge(id)).await
    }
}

#[cfg(test)]
mod tests;
