//! Random histories, read back through memtables, files, clipped views and compactions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use toji_encoding::key::{self, DatabaseId, Direction, Part};
use toji_encoding::{KeyRange, Timestamp};
use toji_env::Env;
use toji_env::simulated::MemoryScratch;
use toji_storage::*;

const ORIGIN: Origin = Origin { claim: 1, generation: 0 };

fn everything() -> KeyRange {
    KeyRange::new(DatabaseId(0).key(&[]), DatabaseId::END.key(&[]))
}

fn random_key(random: &mut SmallRng, database: u64) -> Bytes {
    let mut key = DatabaseId(database).key(&[]);
    for tag in 1..=random.random_range(1..=2) {
        key::put_tag(&mut key, tag);
        key::put(&mut key, &Part::Int(random.random_range(0..8)), Direction::Ascending);
    }
    key.into()
}

fn row_key(database: u64, id: i64) -> Vec<u8> {
    let mut key = DatabaseId(database).key(&[]);
    key::put_tag(&mut key, 1);
    key::put(&mut key, &Part::Int(id), Direction::Ascending);
    key
}

fn from(horizon: u64) -> Horizons {
    Horizons::new(Timestamp(horizon), [])
}

fn random_range(random: &mut SmallRng, databases: [u64; 2]) -> KeyRange {
    let [a, b] = databases.map(|database| random_key(random, database));
    KeyRange::new((&a).min(&b).clone(), key::after_prefix(&a.max(b)))
}

struct Split {
    store: Store,
    disk: Arc<MemoryScratch>,
    memtable: Memtable,
    tree: Tree,
}

impl Split {
    fn new(bucket: Arc<dyn ObjectStore>) -> Self {
        // Both caches are small, so that the disk's ring comes round.
        let disk = Arc::new(MemoryScratch::default());
        let sizes = Sizes { cache_bytes: 256 << 10, file_bytes: 40 << 10 };
        let store = Store::new(Env::real(), bucket, sizes, Some((disk.clone(), 400 << 10)));
        Self { store, disk, memtable: Memtable::default(), tree: Tree::default() }
    }

    async fn flush(&mut self) {
        let memtable = Arc::new(std::mem::take(&mut self.memtable));
        self.tree.add(self.store.flush(memtable, ORIGIN).await.unwrap());
    }

    /// Returns whether there was anything to do.
    async fn compact(&mut self, horizons: Horizons) -> bool {
        let Some(compaction) = Compaction::choose(&self.tree, &Retention::ReadsFrom(horizons))
        else {
            return false;
        };
        let run = compaction.run(&self.store, &everything(), ORIGIN).await.unwrap();
        self.tree.replace(&compaction.inputs, run)
    }

    /// Flushes a version of 1 KB, or a delete, for each of these rows.
    async fn write(&mut self, database: u64, ids: Range<i64>, at: u64, is_live: bool) {
        let random = &mut SmallRng::seed_from_u64(at);
        for id in ids {
            let value = is_live.then(|| (0..1000).map(|_| random.random::<u8>()).collect());
            self.memtable
                .insert(&row_key(database, id), Version { timestamp: Timestamp(at), value });
        }
        self.flush().await;
    }

    async fn get(&self, key: &[u8], at: Timestamp) -> Result<Option<Bytes>, Error> {
        let found = self.store.get(&self.tree, key, at, self.memtable.get(key, at)).await?;
        Ok(found.and_then(|version| version.value))
    }

    async fn scan(&self, range: &KeyRange, at: Timestamp, reverse: bool, tags: &[u32]) -> Vec<Row> {
        let (mut rest, mut rows) = (Some(range.clone()), Vec::new());
        while let Some(range) = rest {
            let mut budget = Budget::new(9, 1 << 20, 40);
            let mut scan = Scan::new(range.clone(), at, reverse, tags);
            scan.include(&self.memtable, &budget);
            let covered =
                scan.finish(&self.store, &self.tree, &mut budget, &mut rows).await.unwrap();
            rest = range.without(&covered).next();
        }
        rows
    }
}

#[tokio::test]
async fn reads_agree_with_a_model() {
    let mut compactions = 0;
    for seed in 0..12 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let mut split = Split::new(Arc::new(InMemory::new()));
        let mut states = vec![BTreeMap::<Bytes, Bytes>::new()];
        let mut horizon = 0;
        for now in 1..300 {
            let (timestamp, mut state) = (Timestamp(now), states[now as usize - 1].clone());
            let database = random.random_range(2..5);
            if random.random_ratio(1, 25) {
                let whole = DatabaseId(database).range();
                let range =
                    if random.random() { whole } else { random_range(random, [database; 2]) };
                state.retain(|key, _| !range.contains(key));
                split.memtable.delete_range(RangeDelete { range, timestamp });
            }
            for key in (0..4).map(|_| random_key(random, database)).collect::<BTreeSet<_>>() {
                let noise = (0..random.random_range(0..3000))
                    .map(|_| random.random::<u8>() % (seed as u8 * 20 + 1));
                let noise: Bytes = noise.collect();
                let value = random.random_ratio(4, 5).then_some(noise);
                match &value {
                    Some(value) => state.insert(key.clone(), value.clone()),
                    None => state.remove(&key),
                };
                split.memtable.insert(&key, Version { timestamp, value });
            }
            states.push(state);

            if random.random_ratio(1, 15) {
                split.flush().await;
            }
            if random.random_ratio(1, 40) {
                let (whole, middle) = (everything(), random_key(random, 3));
                let right = split.tree.clip(&KeyRange::new(middle.clone(), whole.end));
                split.tree = split.tree.clip(&KeyRange::new(whole.start, middle));
                split.tree.extend(&right);
            }
            if random.random_ratio(1, 20) {
                horizon = random.random_range(horizon..=now);
            }
            compactions += u32::from(split.compact(from(horizon)).await);

            let at = random.random_range(horizon..=now);
            let (state, key) = (&states[at as usize], random_key(random, database));
            assert_eq!(
                split.get(&key, Timestamp(at)).await.unwrap().as_ref(),
                state.get(&key),
                "seed {seed}"
            );

            let databases = [database, random.random_range(2..5)];
            let (range, reverse) = (random_range(random, databases), random.random());
            let tags = [&[][..], &[1], &[2]][random.random_range(0..3)];
            let wanted = |key: &[u8]| tags.iter().all(|&tag| key::last_tag(&key[8..]) == Some(tag));
            let mut expected: Vec<_> =
                state.iter().filter(|(key, _)| range.contains(key) && wanted(key)).collect();
            if reverse {
                expected.reverse();
            }
            let rows = split.scan(&range, Timestamp(at), reverse, tags).await;
            assert!(
                rows.iter().map(|row| (&row.key, &row.value)).eq(expected),
                "seed {seed} at {now}"
            );
        }
    }
    assert!(compactions > 24, "only {compactions} compactions ran");
}

#[tokio::test]
async fn space_is_freed_when_retention_has_passed_although_writes_have_stopped() {
    let mut split = Split::new(Arc::new(InMemory::new()));
    split.write(2, 0..100, 1, true).await;
    split.write(2, 0..50, 2, false).await;
    assert!(!split.compact(from(1)).await);
    assert!(split.compact(from(2)).await);
    assert!((50_000..55_000).contains(&split.tree.bytes()));
    assert!(!split.compact(from(2)).await, "one compaction is enough");

    split
        .memtable
        .delete_range(RangeDelete { range: DatabaseId(2).range(), timestamp: Timestamp(3) });
    split.flush().await;
    assert!(!split.compact(from(2)).await);
    assert!(split.compact(from(3)).await);
    assert_eq!(split.tree, Tree::default());
}

#[tokio::test]
async fn each_database_has_its_own_retention() {
    let mut split = Split::new(Arc::new(InMemory::new()));
    for (database, at) in [(2, 1), (3, 1), (2, 2), (3, 2)] {
        split.write(database, 0..1, at, true).await;
    }
    assert!(split.compact(Horizons::new(Timestamp(2), [(DatabaseId(3), Timestamp(1))])).await);
    assert_eq!(split.get(&row_key(2, 0), Timestamp(1)).await, Ok(None));
    assert!(split.get(&row_key(3, 0), Timestamp(1)).await.unwrap().is_some());
}

#[tokio::test]
async fn a_load_in_key_order_is_written_once() {
    let mut split = Split::new(Arc::new(InMemory::new()));
    for batch in 0..16 {
        split.write(2, batch * 30..(batch + 1) * 30, 1 + batch as u64, true).await;
        while split.compact(from(0)).await {}
    }
    assert!(split.tree.runs().len() <= 4);
    assert_eq!(split.store.list().await.unwrap().len(), 16);
    assert_eq!(split.scan(&everything(), Timestamp(16), false, &[]).await.len(), 480);
}

#[tokio::test]
async fn reads_and_rewrites_grow_with_the_logarithm_of_the_data() {
    let mut split = Split::new(Arc::new(InMemory::new()));
    let (mut rewritten, mut most_runs) = (0, 0);
    for flush in 1..=256 {
        split.write(2, 0..2, flush, true).await;
        while let Some(next) = Compaction::choose(&split.tree, &Retention::ReadsFrom(from(0))) {
            let mut inputs = Tree::default();
            next.inputs.into_iter().for_each(|run| inputs.add(run));
            rewritten += inputs.bytes();
            split.compact(from(0)).await;
        }
        most_runs = most_runs.max(split.tree.runs().len());
    }
    assert!(most_runs <= 12, "{most_runs} runs");
    assert!(rewritten <= 6 * split.tree.bytes(), "{rewritten} of {}", split.tree.bytes());
}

#[tokio::test]
async fn one_rows_versions_can_fill_several_files() {
    let mut split = Split::new(Arc::new(InMemory::new()));
    let value = |at: u64| {
        let random = &mut SmallRng::seed_from_u64(at);
        Some((0..4000).map(|_| random.random::<u8>()).collect::<Bytes>())
    };
    split.write(2, 0..3, 1, true).await;
    for at in 2..100 {
        split
            .memtable
            .insert(&row_key(2, 1), Version { timestamp: Timestamp(at), value: value(at) });
        if at % 14 == 1 {
            split.flush().await;
        }
    }
    while split.compact(from(0)).await {}
    assert_eq!(split.tree.runs().len(), 1);
    assert!(split.tree.files().count() > 4);
    for at in 2..100 {
        assert_eq!(split.get(&row_key(2, 1), Timestamp(at)).await, Ok(value(at)));
        let rows = split.scan(&everything(), Timestamp(at), at % 2 == 0, &[]).await;
        assert_eq!((rows.len(), Some(rows[1].value.clone())), (3, value(at)));
    }
}

#[tokio::test]
async fn a_ceiling_hides_later_versions_even_from_compaction() {
    let mut split = Split::new(Arc::new(InMemory::new()));
    split.write(2, 0..2, 1, true).await;
    for (id, at) in [(0, 2), (1, 3)] {
        split.memtable.insert(&row_key(2, id), Version { timestamp: Timestamp(at), value: None });
    }
    split.flush().await;
    split.tree = split.tree.up_to(Timestamp(2));
    assert!(split.compact(from(3)).await);
    let rows = split.scan(&everything(), Timestamp(9), false, &[]).await;
    assert!(rows.iter().map(|row| &row.key).eq([&row_key(2, 1)]));
}

#[tokio::test]
async fn the_disk_cache_spares_the_bucket_and_its_damage_is_repaired() {
    let bucket = Arc::new(InMemory::new());
    let (mut whole, mut damaged) = (Split::new(bucket.clone()), Split::new(bucket));
    for split in [&mut whole, &mut damaged] {
        split.write(2, 0..1, 1, true).await;
        while split.disk.0.lock().is_empty() {
            tokio::task::yield_now().await;
        }
    }
    damaged.disk.0.lock()[3] ^= 1;
    let row = damaged.get(&row_key(2, 0), Timestamp(1)).await.unwrap();
    assert!(row.is_some());

    whole.store.delete(whole.tree.files().collect()).await.unwrap();
    assert_eq!(whole.get(&row_key(2, 0), Timestamp(1)).await, Ok(row));
}

#[tokio::test]
async fn the_disk_cache_keeps_more_once_its_limit_is_raised() {
    let mut split = Split::new(Arc::new(InMemory::new()));
    for (first, limit) in [(0, 20 << 10), (3, 400 << 10)] {
        split.store.limit_disk_cache(limit);
        for id in first..first + 3 {
            let before = split.disk.0.lock().len();
            split.write(2, id..id + 1, 1, true).await;
            while split.disk.0.lock().len() == before {
                tokio::task::yield_now().await;
            }
        }
    }
    split.store.delete(split.tree.files().collect()).await.unwrap();
    let mut kept = Vec::new();
    for id in 0..6 {
        kept.push(split.get(&row_key(2, id), Timestamp(1)).await.is_ok());
    }
    assert_eq!(kept, [false, false, true, true, true, true]);
}

#[tokio::test]
async fn damage_is_named_and_never_served() {
    let bucket = Arc::new(InMemory::new());
    let mut split = Split::new(bucket.clone());
    let key = random_key(&mut SmallRng::seed_from_u64(0), 2);
    split.memtable.insert(&key, Version { timestamp: Timestamp(1), value: Some("row".into()) });
    split.flush().await;

    split.store = Split::new(bucket.clone()).store;
    let file = split.store.list().await.unwrap().pop_first().unwrap();
    let path = format!("tables/{file}").into();
    let mut contents = bucket.get(&path).await.unwrap().bytes().await.unwrap().to_vec();
    contents[3] ^= 1;
    bucket.put(&path, contents.into()).await.unwrap();
    let cause = "its checksum does not match".into();
    assert_eq!(split.get(&key, Timestamp(1)).await, Err(Error::Damaged { file, offset: 0, cause }));

    split.store.delete(vec![file]).await.unwrap();
    assert_eq!(split.get(&key, Timestamp(1)).await, Err(Error::Missing(file)));
}

#[tokio::test]
async fn a_tree_is_halved_between_root_rows() {
    let (mut split, random) =
        (Split::new(Arc::new(InMemory::new())), &mut SmallRng::seed_from_u64(0));
    for now in 1..2000 {
        let value = Some((0..1000).map(|_| random.random::<u8>()).collect());
        let mut key = DatabaseId(2).key(&[]);
        for (tag, part) in [(1, now / 4), (2, now)] {
            key::put_tag(&mut key, tag);
            key::put(&mut key, &Part::Int(part), Direction::Ascending);
        }
        split.memtable.insert(&key, Version { timestamp: Timestamp(1), value });
    }
    split.flush().await;
    let middle = split.tree.middle().unwrap();
    assert!(
        matches!(key::take(&mut &middle[11..]), Ok(Part::Int(230..270)))
            && key::last_tag(&middle[8..]) == Some(1)
    );
    let left = split.tree.clip(&KeyRange::new(everything().start, middle));
    assert!((45..55).contains(&(100 * left.bytes() / split.tree.bytes())));
}
