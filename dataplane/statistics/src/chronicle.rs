//! The head's part: gathering each frame, keeping the archive, and telling other pods what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_encoding::key::DatabaseId;
use toji_env::peers::{Lane, Service};
use toji_replication::LogId;
use toji_txn::Life;
use tokio::sync::{MappedMutexGuard, MutexGuard};
use tokio::time::{sleep, timeout};

use crate::archive::{PeriodId, decode, encode, end_of, parts};
use crate::figures::Period;
use crate::heat::condense;
use crate::pods::Question;
use crate::{Error, Figures, Frame, HotSplit, Interval, SplitStatus, Statistics, Usage, explain};

pub(crate) const FRAME: Duration = Duration::from_secs(10);
/// A checkpoint or a move keeps the list of splits to itself for a while.
const SPLITS_LIMIT: Duration = Duration::from_secs(2);
/// The boundaries of any more splits than these, the busiest, are left out of a frame.
const MOST_SPLITS: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Chronicle {
    /// The term in which this pod read it from the bucket.
    term: u64,
    saved: BTreeSet<PeriodId>,
    /// The newest minute, which is the only object that may yet change.
    open: Option<(PeriodId, Bytes)>,
}

impl Frame {
    /// The time that a frame covers, in the periods of an interval.
    pub fn length(interval: Interval) -> Duration {
        if interval == Interval::Minute { FRAME } else { interval.length() }
    }
}

impl Statistics {
    /// Gathers the statistics whenever this pod is the head. It never returns.
    pub fn run(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (client, mut end) = (&self.sources.client, Timestamp::default());
            if client.own_log() != LogId::FIRST || !self.recorder.settings.is_on {
                return std::future::pending().await;
            }
            let mut leaders = self.sources.node.watch_leader();
            loop {
                leaders.wait_for(Option::is_some).await.map(drop).ok();
                let Ok(now) = client.now().await.map(|stamp| stamp.timestamp) else {
                    sleep(FRAME).await;
                    continue;
                };
                end = end_of(FRAME, now).max(end.plus(FRAME));
                sleep(end.since(now)).await;
                if client.is_head() {
                    self.gather(end).await;
                }
            }
        })
    }

    /// Saves what has happened since the last frame, for an instance that is about to stop.
    pub fn save(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if self.recorder.settings.is_on
                && let Ok(Ok(now)) = timeout(SPLITS_LIMIT, self.sources.client.now()).await
            {
                self.gather(end_of(FRAME, now.timestamp)).await;
            }
        })
    }

    async fn gather(&self, end: Timestamp) {
        let saved = timeout(FRAME / 2, self.try_gather(end)).await;
        if let Err(error) = saved.map_err(explain).flatten() {
            tracing::warn!(error, "some statistics were not saved");
        }
    }

    async fn try_gather(&self, end: Timestamp) -> Result<(), Error> {
        let (mut period, mut busy) = (Period::default(), BTreeMap::<u32, f64>::new());
        for (node, _, answer) in self.ask_all(Question::Take).await {
            let Some(answer) = answer else { continue };
            let budget = Some(answer.vitals.budget_cores).filter(|&cores| cores > 0.0);
            let most = busy.entry(node).or_default();
            *most = most.max(answer.vitals.cores / budget.unwrap_or(1.0));
            period.add(answer.period);
        }
        if period.databases.is_empty() && period.frames.is_empty() {
            return Ok(());
        }
        let splits = timeout(SPLITS_LIMIT, self.splits()).await.map_err(explain).flatten();
        let splits = splits.unwrap_or_default();
        note_hot_splits(&mut period, &splits, &busy);
        let cells = period.frames.drain(..).flat_map(|frame| frame.cells).collect();
        let cells = self.env.compute(move || condense(cells)).await;
        period.frames.push(Frame { end, cells, splits: boundaries(splits) });

        let id = PeriodId::around(Interval::Minute, end);
        if let Ok(Some(weights)) = timeout(SPLITS_LIMIT / 2, self.weights()).await {
            for (database, sizes) in weights.sizes {
                period.databases.entry(database).or_default().sizes = Some(sizes);
            }
        }
        let mut chronicle = self.chronicle().await?;
        let earlier = chronicle.open.take().filter(|(open, _)| *open == id);
        let mut minute = earlier.map(|(_, contents)| decode(&contents)).unwrap_or_default();
        minute.add(period);
        let contents = encode(&minute);
        chronicle.open = Some((id, contents.clone()));
        let (is_new, saved) = (chronicle.saved.insert(id), chronicle.saved.clone());
        drop(chronicle);
        if self.sources.client.map().life != Life::Serving {
            return Ok(());
        }
        self.archive.put(id, contents).await?;
        if is_new { self.tidy(saved, id).await } else { Ok(()) }
    }

    /// Writes the longer periods that ended before `open` began, and then deletes what has expired.
    async fn tidy(&self, mut saved: BTreeSet<PeriodId>, open: PeriodId) -> Result<(), Error> {
        for interval in [Interval::TenMinutes, Interval::Hour] {
            let (mut wholes, mut made) = (parts(&saved, interval), Vec::new());
            wholes.retain(|id, _| {
                id.end < open.end && !saved.contains(id) && !id.has_expired(open.end)
            });
            let mut keep = |id, period: Period| made.push((id, encode(&period)));
            self.archive.read(wholes, None, &mut keep).await?;
            for (id, contents) in made {
                self.archive.put(id, contents).await?;
                saved.insert(id);
                self.chronicle().await?.saved.insert(id);
            }
        }
        for id in saved.into_iter().filter(|id| id.has_expired(open.end)) {
            self.archive.delete(id).await?;
            self.chronicle().await?.saved.remove(&id);
        }
        Ok(())
    }

    async fn chronicle(&self) -> Result<MappedMutexGuard<'_, Chronicle>, Error> {
        let mut chronicle = self.chronicle.lock().await;
        let term = self.sources.node.replica().standing().term;
        if chronicle.as_ref().is_none_or(|chronicle| chronicle.term != term) {
            let saved = self.archive.list().await?;
            let open = match saved.iter().rfind(|id| id.interval == Interval::Minute) {
                Some(&id) => Some((id, self.archive.fetch(id).await?)),
                None => None,
            };
            *chronicle = Some(Chronicle { term, saved, open });
        }
        Ok(MutexGuard::map(chronicle, |chronicle| chronicle.as_mut().expect("it was just read")))
    }

    pub(crate) fn answer_as_head(self: &Arc<Self>) {
        let own = self.clone();
        self.sources.client.peers().handle(Service::History, move |()| {
            let own = own.clone();
            async move {
                match own.sources.client.is_head() {
                    true => Ok(own.chronicle().await.map(|chronicle| chronicle.clone())),
                    false => Err(own.sources.node.not_leader()),
                }
            }
        });
    }

    async fn read(
        &self,
        (interval, since): (Interval, Timestamp),
        found: &mut (dyn FnMut(PeriodId, Period) + Send),
    ) -> Result<(), Error> {
        let answer = self.head.call::<_, Result<_, Error>>(Lane::Rows, Service::History, &()).await;
        let Chronicle { saved, open, .. } = answer.map_err(explain)??;
        let mut wholes = parts(&saved, interval);
        wholes.retain(|id, _| id.end > since);
        self.archive.read(wholes, open.as_ref(), found).await
    }

    /// A database's periods that end after `since`, by their ends. The last may be unfinished.
    pub fn usage(
        &self,
        database: DatabaseId,
        interval: Interval,
        since: Timestamp,
    ) -> BoxFuture<'_, Result<Vec<(Timestamp, Usage)>, Error>> {
        Box::pin(async move {
            let mut all = Vec::new();
            let mut keep = |id: PeriodId, mut period: Period| {
                all.extend(period.databases.remove(&database).map(|usage| (id.end, usage)));
            };
            self.read((interval, since), &mut keep).await.map(|()| all)
        })
    }

    /// The frames that end after `since`, in order.
    pub fn frames(
        &self,
        interval: Interval,
        since: Timestamp,
    ) -> BoxFuture<'_, Result<Vec<Frame>, Error>> {
        Box::pin(async move {
            let mut all = Vec::new();
            let mut keep = |_, period: Period| {
                all.extend(period.frames.into_iter().filter(|frame| frame.end > since));
            };
            self.read((interval, since), &mut keep).await.map(|()| all)
        })
    }
}

/// `busy` is the share of its CPU that each node's busiest pod has used.
fn note_hot_splits(period: &mut Period, splits: &[SplitStatus], busy: &BTreeMap<u32, f64>) {
    let mut loads = BTreeMap::<u32, f64>::new();
    splits.iter().for_each(|split| *loads.entry(split.node).or_default() += split.load);
    let most = period.most_rows();
    for split in splits.iter().filter(|split| split.load > 0.0) {
        let share = busy.get(&split.node).unwrap_or(&0.0) * split.load / loads[&split.node];
        for (database, usage) in &mut period.databases {
            if let Some(range) = split.range.intersect(&database.range()) {
                let row = usage.splits.row((range.start, range.end), most, HotSplit::default);
                row.add(&HotSplit { share, hotspot: split.hotspot.clone() });
            }
        }
    }
}

/// Where the node changes comes first, since a missing boundary there would give keys a wrong node.
fn boundaries(splits: Vec<SplitStatus>) -> Vec<(Bytes, u32)> {
    let mut order: Vec<_> = (0..splits.len()).collect();
    let changes_node = |at: usize| at == 0 || splits[at - 1].node != splits[at].node;
    order.sort_by_key(|&at| (!changes_node(at), std::cmp::Reverse(splits[at].load as u64)));
    order.truncate(MOST_SPLITS);
    order.sort_unstable();
    order.into_iter().map(|at| (splits[at].range.start.clone(), splits[at].node)).collect()
}
