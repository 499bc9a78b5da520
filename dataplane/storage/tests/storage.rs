//! Random histories, read back through memtables, files, clipped views and compactions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use toji_encoding::key::{self, DatabaseId, Direction, Part};
use toji_encoding::{KeyRange, Timestamp};
use toji_env::Env;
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

fn random_range(random: &mut SmallRng, databases: [u64; 2]) -> KeyRange {
    let [a, b] = databases.map(|database| random_key(random, database));
    KeyRange::new((&a).min(&b).clone(), key::after_prefix(&a.max(b)))
}

struct Split {
    store: Store,
    memtable: Memtable,
    tree: Tree,
}

impl Split {
    fn new(bucket: Arc<dyn ObjectStore>) -> Self {
        let store = Store::new(Env::real(), bucket, 1 << 20, 40 << 10);
        Self { store, memtable: Memtable::default(), tree: Tree::default() }
    }

    async fn flush(&mut self) {
        let memtable = Arc::new(std::mem::take(&mut self.memtable));
        self.tree.add(self.store.flush(memtable, ORIGIN).await.unwrap());
    }

    async fn get(&self, key: &[u8], at: Timestamp) -> Result<Option<Bytes>, Error> {
        let found = self.store.get(&self.tree, key, at, self.memtable.get(key, at)).await?;
        Ok(found.and_then(|version| version.value))
    }

    async fn scan(&self, range: &KeyRange, at: Timestamp, reverse: bool, tags: &[u32]) -> Vec<Row> {
        let (mut rest, mut rows) = (Some(range.clone()), Vec::new());
        while let Some(range) = rest {
            let mut budget = Budget { rows: 9, bytes: 1 << 20, keys: 40 };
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
                let value = Some(noise.collect::<Bytes>()).filter(|_| random.random_ratio(4, 5));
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
            if let Some(compaction) = Compaction::choose(&split.tree) {
                horizon = random.random_range(horizon..=now);
                let retention = Retention::ReadsFrom(Timestamp(horizon));
                let run =
                    compaction.run(&split.store, &everything(), retention, ORIGIN).await.unwrap();
                assert!(split.tree.replace(&compaction.inputs, run));
                compactions += 1;
            }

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
async fn compaction_drops_what_no_read_can_see() {
    let mut split = Split::new(Arc::new(InMemory::new()));
    let key = random_key(&mut SmallRng::seed_from_u64(0), 2);
    for (now, value) in [(1, Some("a")), (2, Some("b")), (3, Some("c")), (4, None)] {
        split
            .memtable
            .insert(&key, Version { timestamp: Timestamp(now), value: value.map(Bytes::from) });
        split.flush().await;
    }
    let compaction = Compaction::choose(&split.tree).unwrap();
    let retention = Retention::ReadsFrom(Timestamp(4));
    let run = compaction.run(&split.store, &everything(), retention, ORIGIN).await.unwrap();
    assert_eq!(run, Run::default());
}

#[tokio::test]
async fn damage_is_named_and_never_served() {
    let bucket = Arc::new(InMemory::new());
    let mut split = Split::new(bucket.clone());
    let key = random_key(&mut SmallRng::seed_from_u64(0), 2);
    split.memtable.insert(&key, Version { timestamp: Timestamp(1), value: Some("row".into()) });
    split.flush().await;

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
