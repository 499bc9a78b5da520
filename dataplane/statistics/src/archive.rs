//! The past, as it lies in the bucket: an object for each minute, ten minutes and hour in which
//! something happened. A longer period that has no object yet is made from its parts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toji_encoding::{Timestamp, record};

use crate::figures::Period;
use crate::{Error, Frame, explain};

pub const FOLDER: &str = "statistics";
const FETCHES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Interval {
    Minute,
    TenMinutes,
    Hour,
}

impl Interval {
    pub(crate) const ALL: [Self; 3] = [Self::Minute, Self::TenMinutes, Self::Hour];

    pub const fn length(self) -> Duration {
        Duration::from_mins([1, 10, 60][self as usize])
    }

    pub const fn kept(self) -> Duration {
        Duration::from_hours([1, 24, 7 * 24][self as usize])
    }
}

/// The end of the period of this length that holds the moment just before `at`.
pub(crate) fn end_of(length: Duration, at: Timestamp) -> Timestamp {
    Timestamp(at.0.next_multiple_of(length.as_micros() as u64))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PeriodId {
    pub end: Timestamp,
    pub interval: Interval,
}

impl PeriodId {
    pub fn around(interval: Interval, at: Timestamp) -> Self {
        Self { end: end_of(interval.length(), at), interval }
    }

    pub fn has_expired(self, now: Timestamp) -> bool {
        self.end.plus(self.interval.kept()) < now
    }

    fn path(self) -> Path {
        format!("{FOLDER}/{:020}-{}m", self.end.0, self.interval.length().as_secs() / 60).into()
    }

    fn parse(path: &Path) -> Option<Self> {
        let end = Timestamp(path.filename()?.split_once('-')?.0.parse().ok()?);
        Interval::ALL
            .map(|interval| Self { end, interval })
            .into_iter()
            .find(|id| id.path() == *path)
    }
}

/// The periods of this length, each with the objects that make it up, oldest first.
pub(crate) fn parts(
    saved: &BTreeSet<PeriodId>,
    interval: Interval,
) -> BTreeMap<PeriodId, Vec<PeriodId>> {
    let is_within_another = |id: &PeriodId| {
        let longer = Interval::ALL.into_iter().filter(|&own| id.interval < own && own <= interval);
        longer.map(|longer| PeriodId::around(longer, id.end)).any(|whole| saved.contains(&whole))
    };
    let mut wholes = BTreeMap::<_, Vec<_>>::new();
    for id in saved.iter().filter(|id| id.interval <= interval && !is_within_another(id)) {
        wholes.entry(PeriodId::around(interval, id.end)).or_default().push(*id);
    }
    wholes
}

pub(crate) struct Archive {
    bucket: Arc<dyn ObjectStore>,
    /// Objects that will not change again.
    cache: Mutex<BTreeMap<PeriodId, Bytes>>,
    cache_bytes: usize,
}

impl Archive {
    pub fn new(bucket: Arc<dyn ObjectStore>, cache_bytes: usize) -> Self {
        Self { bucket, cache: Mutex::default(), cache_bytes }
    }

    pub async fn list(&self) -> Result<BTreeSet<PeriodId>, Error> {
        let objects = self.bucket.list(Some(&FOLDER.into()));
        let ids = objects.try_filter_map(async |object| Ok(PeriodId::parse(&object.location)));
        ids.try_collect().await.map_err(explain)
    }

    pub async fn put(&self, id: PeriodId, contents: Bytes) -> Result<(), Error> {
        self.bucket.put(&id.path(), contents.into()).await.map(drop).map_err(explain)
    }

    pub async fn delete(&self, id: PeriodId) -> Result<(), Error> {
        match self.bucket.delete(&id.path()).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(explain(error)),
        }
    }

    /// An object that is not there is empty.
    pub async fn fetch(&self, id: PeriodId) -> Result<Bytes, Error> {
        match self.bucket.get(&id.path()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(Bytes::new()),
            object => object.map_err(explain)?.bytes().await.map_err(explain),
        }
    }

    async fn get(&self, id: PeriodId) -> Result<Bytes, Error> {
        if let Some(contents) = self.cache.lock().get(&id) {
            return Ok(contents.clone());
        }
        let contents = self.fetch(id).await?;
        let mut cache = self.cache.lock();
        cache.insert(id, contents.clone());
        while cache.values().map(Bytes::len).sum::<usize>() > self.cache_bytes {
            cache.pop_first();
        }
        Ok(contents)
    }

    /// Shows `found` each of these periods, in order. `open` stands in for its object.
    pub async fn read(
        &self,
        wholes: BTreeMap<PeriodId, Vec<PeriodId>>,
        open: Option<&(PeriodId, Bytes)>,
        found: &mut (dyn FnMut(PeriodId, Period) + Send),
    ) -> Result<(), Error> {
        let ids: Vec<_> = wholes.values().flatten().copied().collect();
        let get = |id| async move {
            match open {
                Some((own, contents)) if *own == id => Ok(contents.clone()),
                _ => self.get(id).await,
            }
        };
        let mut objects = futures::stream::iter(ids).map(get).buffered(FETCHES).boxed();
        for (whole, parts) in wholes {
            let mut period = Period::default();
            for _ in parts {
                period.add(decode(&objects.try_next().await?.unwrap_or_default()));
                tokio::task::yield_now().await;
            }
            match whole.interval {
                Interval::Minute => {}
                Interval::TenMinutes if period.frames.len() == 1 => {
                    period.frames[0].end = whole.end
                }
                Interval::TenMinutes => {
                    period.frames = Frame::merge(period.frames, whole.end).into_iter().collect();
                }
                Interval::Hour => period.frames.clear(),
            }
            found(whole, period);
        }
        Ok(())
    }
}

pub(crate) fn encode(period: &Period) -> Bytes {
    record::encode_checked(period).into()
}

/// One that is damaged, or in another release's format, is passed over.
pub(crate) fn decode(contents: &[u8]) -> Period {
    record::decode_checked(contents).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::Interval::*;
    use super::*;

    #[test]
    fn each_moment_is_counted_once_from_the_longest_object_that_has_it() {
        let id =
            |interval, minutes: u64| PeriodId { end: Timestamp(minutes * 60_000_000), interval };
        let saved = [(Hour, 60), (TenMinutes, 60), (Minute, 59), (TenMinutes, 70), (Minute, 70)];
        let saved = saved.into_iter().chain([(Minute, 71), (Minute, 80)]);
        let saved: BTreeSet<_> = saved.map(|(interval, end)| id(interval, end)).collect();
        let second_hour = vec![id(TenMinutes, 70), id(Minute, 71), id(Minute, 80)];
        let hours = [(id(Hour, 60), vec![id(Hour, 60)]), (id(Hour, 120), second_hour)];
        assert_eq!(parts(&saved, Hour), hours.into());
        assert_eq!(parts(&saved, TenMinutes)[&id(TenMinutes, 80)].len(), 2);
        assert_eq!(parts(&saved, Minute).len(), 4);
        assert!(saved.iter().all(|id| PeriodId::parse(&id.path()) == Some(*id)));
    }
}
