//! Point reads and upserts, on any store that has a [`Table`], so that two can be compared.
//!
//! A value follows from its key and a version, so every read is checked byte for byte. Each key
//! has one writer, who therefore knows which version the store must hold.

use std::{collections::HashMap, ops::Range, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all};

use super::driver::{self, Worker};

pub trait Table: Clone + Send + Sync + 'static {
    fn get(&self, id: i64) -> impl Future<Output = Result<Option<String>>> + Send;
    /// Upserts all the rows in one transaction.
    fn put(&self, rows: Vec<(i64, String)>) -> impl Future<Output = Result<()>> + Send;
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub driver: driver::Options,
    /// Rows in the table. They are loaded first, if they are not there.
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub rows: u32,
    /// The size of a row's value.
    #[arg(long, default_value_t = 1024)]
    #[arg(value_parser = clap::value_parser!(u32).range(VERSION_BYTES as i64..=1 << 20))]
    pub value_bytes: u32,
    /// The share of operations that are reads. The rest are upserts.
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u8).range(..=100))]
    pub read_percent: u8,
}

const VERSION_BYTES: usize = 8;
const LOADS_IN_FLIGHT: usize = 4;
const LOAD_BATCH_BYTES: u32 = 256 << 10;

/// Values are cut from one long random text: cheap to make and to check, and hard to compress.
struct Values {
    noise: String,
    length: usize,
}

impl Values {
    const OFFSETS: usize = 4 << 20;

    fn new(value_bytes: u32) -> Self {
        let length = value_bytes as usize - VERSION_BYTES;
        let mut random = fastrand::Rng::with_seed(0);
        Self { noise: (0..Self::OFFSETS + length).map(|_| random.alphanumeric()).collect(), length }
    }

    fn body(&self, id: i64, version: u32) -> &str {
        let seed = (id as u64) << 32 | u64::from(version);
        let offset = fastrand::Rng::with_seed(seed).u32(..Self::OFFSETS as u32) as usize;
        &self.noise[offset..][..self.length]
    }

    fn make(&self, id: i64, version: u32) -> String {
        format!("{version:08x}{}", self.body(id, version))
    }

    /// The version of `value`, if it is one of this key's values.
    fn version(&self, id: i64, value: &str) -> Option<u32> {
        let (version, body) = value.split_at_checked(VERSION_BYTES)?;
        u32::from_str_radix(version, 16).ok().filter(|&version| body == self.body(id, version))
    }
}

struct KvWorker<T> {
    table: T,
    values: Arc<Values>,
    rows: i64,
    read_percent: u8,
    /// This worker writes the keys that leave `number` when divided by `workers`.
    number: i64,
    workers: i64,
    acknowledged: HashMap<i64, u32>,
}

impl<T: Table> KvWorker<T> {
    async fn read(&self, id: i64) -> Result<()> {
        let value = self.table.get(id).await?.with_context(|| format!("row {id} is missing"))?;
        let found = self.values.version(id, &value);
        let found = found.with_context(|| format!("row {id} holds a value never written to it"))?;
        if let Some(&written) = self.acknowledged.get(&id) {
            ensure!(
                found == written,
                "row {id} has version {found}, not the acknowledged {written}"
            );
        }
        Ok(())
    }

    async fn upsert(&mut self) -> Result<()> {
        let id = self.number + self.workers * fastrand::i64(0..self.rows / self.workers);
        let version = fastrand::u32(..);
        self.table.put(vec![(id, self.values.make(id, version))]).await?;
        self.acknowledged.insert(id, version);
        Ok(())
    }

    async fn read_back(&self) -> Result<usize> {
        for &id in self.acknowledged.keys() {
            self.read(id).await?;
        }
        Ok(self.acknowledged.len())
    }
}

impl<T: Table> Worker for KvWorker<T> {
    async fn step(&mut self) -> Result<&'static str> {
        if fastrand::u8(..100) < self.read_percent {
            self.read(fastrand::i64(0..self.rows)).await.map(|()| "read")
        } else {
            self.upsert().await.map(|()| "upsert")
        }
    }
}

/// Runs the workload, with the workers spread over `tables`, and prints its report.
pub async fn run<T: Table>(options: &Options, tables: Vec<T>) -> Result<()> {
    let (rows, workers) = (i64::from(options.rows), i64::from(options.driver.concurrency));
    ensure!(rows >= workers, "--rows must be at least --concurrency");
    let values = Arc::new(Values::new(options.value_bytes));
    load(options, tables.first().context("there is no connection")?, &values).await?;

    let worker = |(number, table)| KvWorker {
        table,
        values: values.clone(),
        rows,
        read_percent: options.read_percent,
        number,
        workers,
        acknowledged: HashMap::new(),
    };
    let workers = (0..workers).zip(tables.into_iter().cycle()).map(worker).collect();
    let (report, workers) = driver::run(&options.driver, workers).await?;
    let written: usize = try_join_all(workers.iter().map(KvWorker::read_back)).await?.iter().sum();
    let checked = format!("every read, and the last acknowledged value of {written} written rows");
    report.print(checked, options.driver.json)
}

/// Loads the last row last, so that it shows that an earlier load finished.
async fn load(options: &Options, table: &impl Table, values: &Values) -> Result<()> {
    let rows = i64::from(options.rows);
    if table.get(rows - 1).await?.is_some_and(|last| values.version(rows - 1, &last).is_some()) {
        return Ok(());
    }
    eprintln!("Loading {rows} rows.");
    let batch = (LOAD_BATCH_BYTES / options.value_bytes).clamp(1, 1000);
    let put = |ids: Range<i64>| table.put(ids.map(|id| (id, values.make(id, 0))).collect());
    let firsts = (0..rows - 1).step_by(batch as usize);
    let batches = firsts.map(|first| put(first..(rows - 1).min(first + i64::from(batch))));
    futures::stream::iter(batches).buffered(LOADS_IN_FLIGHT).try_collect::<()>().await?;
    put(rows - 1..rows).await
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[derive(Clone, Default)]
    struct Memory(Arc<Mutex<HashMap<i64, String>>>);

    impl Table for Memory {
        async fn get(&self, id: i64) -> Result<Option<String>> {
            Ok(self.0.lock().unwrap().get(&id).cloned())
        }

        async fn put(&self, rows: Vec<(i64, String)>) -> Result<()> {
            self.0.lock().unwrap().extend(rows);
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_stale_foreign_or_missing_value_fails_the_check() {
        fastrand::seed(1);
        let (table, values) = (Memory::default(), Arc::new(Values::new(64)));
        let mut worker = KvWorker {
            table: table.clone(),
            values: values.clone(),
            rows: 1,
            read_percent: 0,
            number: 0,
            workers: 1,
            acknowledged: HashMap::new(),
        };
        worker.step().await.unwrap();
        assert_eq!(worker.read_back().await.unwrap(), 1);

        let of_another_key = values.make(1, worker.acknowledged[&0]);
        for (value, complaint) in
            [(values.make(0, 0), "not the acknowledged"), (of_another_key, "never written")]
        {
            table.put(vec![(0, value)]).await.unwrap();
            assert!(worker.read_back().await.unwrap_err().to_string().contains(complaint));
        }
        table.0.lock().unwrap().clear();
        assert_eq!(worker.read_back().await.unwrap_err().to_string(), "row 0 is missing");
    }
}
