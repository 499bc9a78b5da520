//! `/metrics`. Each layer keeps its own counts, and they are gathered only when someone asks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, Result, TextEncoder};
use toji_database::names;
use toji_encoding::key::DatabaseId;
use toji_env::Env;
use toji_storage::{Compaction, Tree};
use tokio::time::timeout;

use crate::engine::Engine;
use crate::metered_bucket::MeteredBucket;
use crate::pod::Shared;

/// The largest have a series each, and the rest share one.
const MOST_DATABASES: usize = 50;
/// Metrics matter most when the directory cannot be read.
const NAMES_LIMIT: Duration = Duration::from_millis(500);

pub struct Metrics {
    env: Env,
    bucket: MeteredBucket,
    /// `None` for a database that has been dropped.
    database_names: Mutex<BTreeMap<DatabaseId, Option<String>>>,
}

impl Metrics {
    pub fn new(env: Env, bucket: MeteredBucket) -> Self {
        Self { env, bucket, database_names: Mutex::default() }
    }

    pub async fn text(&self, pod: &Shared) -> Result<String> {
        let page = Page(Registry::new());
        self.bucket.register(&page.0)?;
        page.status(pod)?;
        if let Some(engine) = pod.engine() {
            engine.api.requests.register(&page.0)?;
            page.work(engine)?;
            self.storage(&page, engine).await?;
        }
        TextEncoder::new().encode_to_string(&page.0.gather())
    }

    async fn storage(&self, page: &Page, engine: &Engine) -> Result<()> {
        let (trees, reads) = (engine.node.trees(), engine.node.store().block_reads());
        let debt: u64 = trees.iter().map(Compaction::debt).sum();
        page.one("compaction_debt_bytes", "The runs that are due to be merged.", debt as f64)?;
        let levels = [("memory", &reads.memory), ("disk", &reads.disk), ("bucket", &reads.bucket)];
        let levels = levels.map(|(level, count)| (level, count.load(Relaxed) as f64));
        page.by("block_reads_total", "Reads of blocks, by what answered them.", "source", levels)?;
        if let Some(checkpoint) = engine.client.map().checkpoint {
            let age = self.env.wall_clock().since(checkpoint).as_secs_f64();
            page.one("checkpoint_age_seconds", "The age of the newest checkpoint.", age)?;
        }
        let sizes = self.database_sizes(engine, &trees).await;
        let sizes = sizes.iter().map(|(name, bytes)| (&**name, *bytes as f64));
        page.by("database_stored_bytes", "This node's part of each database.", "database", sizes)
    }

    async fn database_sizes(&self, engine: &Engine, trees: &[Tree]) -> Vec<(String, u64)> {
        let mut sizes = BTreeMap::<_, u64>::new();
        for (id, bytes) in trees.iter().flat_map(Tree::bytes_by_database) {
            *sizes.entry(id).or_default() += bytes;
        }
        sizes.retain(|id, _| *id >= DatabaseId::FIRST_USER);
        if sizes.keys().any(|id| !self.database_names.lock().contains_key(id))
            && let Ok(Ok(all)) = timeout(NAMES_LIMIT, engine.databases.all_databases()).await
        {
            let known = all.into_iter().map(|info| (info.id, Some(short_name(info.name))));
            *self.database_names.lock() = sizes.keys().map(|&id| (id, None)).chain(known).collect();
        }
        let mut sizes: Vec<_> = sizes.into_iter().collect();
        sizes.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let names = self.database_names.lock();
        let named = sizes.into_iter().enumerate().map(|(rank, (id, bytes))| {
            let name = names.get(&id).cloned().flatten().filter(|_| rank < MOST_DATABASES);
            (name.unwrap_or("(other)".into()), bytes)
        });
        named.collect()
    }
}

/// As users write it: bare in the default instance, and otherwise in full.
fn short_name(name: String) -> String {
    if names::parent(&name) == names::DEFAULT_INSTANCE { names::id(&name).into() } else { name }
}

struct Page(Registry);

impl Page {
    fn status(&self, pod: &Shared) -> Result<()> {
        let status = pod.status();
        let (vitals, budget) =
            (status.vitals.unwrap_or_default(), status.budget.unwrap_or_default());
        for (name, help, value) in [
            ("ready", "Whether this pod takes calls.", status.ready.into()),
            ("leader", "Whether this pod leads its node.", status.leader.into()),
            ("log_term", "The Raft term.", status.term),
            (
                "log_first_index",
                "The first entry that the log still holds.",
                status.first_log_index,
            ),
            ("log_applied_index", "The last entry applied.", status.applied_log_index),
            ("splits", "The splits that this node serves.", status.splits.into()),
            ("table_files", "The table files that this node refers to.", status.files.into()),
            ("stored_bytes", "The size of this node's parts of them.", status.stored_bytes),
            ("memtable_bytes", "The rows that are not in the bucket yet.", status.memtable_bytes),
            ("memory_resident_bytes", "The memory in use.", vitals.resident_bytes),
            ("memory_budget_bytes", "The memory that it may use.", budget.memory_bytes),
            ("disk_full", "Whether its volume has filled up.", vitals.disk_is_full.into()),
        ] {
            self.one(name, help, value as f64)?;
        }
        if budget.cpu_millis > 0 {
            let cores = budget.cpu_millis as f64 / 1000.0;
            self.one("cpu_budget_cores", "This pod's share of the processing units.", cores)?;
        }
        let load = vitals.load.unwrap_or_default();
        self.one("cpu_cores", "The CPU used in the last ten seconds.", load.cores)?;
        self.one("cpu_throttled_ratio", "How often it reached its CPU limit.", load.throttled)?;
        self.one("queue_seconds", "The median wait of work that is ready.", load.queue_seconds)
    }

    fn work(&self, engine: &Engine) -> Result<()> {
        let totals = engine.databases.statistics().recorder.totals();
        let (standing, (waits, waited)) =
            (engine.node.replica().standing(), engine.node.activity().all_waits());
        for (name, help, value) in [
            ("aborts_total", "Attempts at transactions that were aborted.", totals.aborts),
            ("slow_queries_total", "Statements and reads that were slow.", totals.slow_statements),
            ("lock_waits_total", "How often a transaction waited for a lock.", waits),
            (
                "log_lag_entries",
                "On a leader, what its slowest follower lacks.",
                standing.follower_lag,
            ),
            ("leader_changes_total", "New leaders of this node.", standing.leader_changes),
        ] {
            self.one(name, help, value as f64)?;
        }
        self.one(
            "lock_wait_seconds_total",
            "The time spent waiting for locks.",
            waited.as_secs_f64(),
        )?;
        let commits = [("one", totals.one_phase_commits), ("two", totals.two_phase_commits)];
        let commits = commits.map(|(phases, count)| (phases, count as f64));
        self.by(
            "commits_total",
            "Commits within one node, and across several.",
            "phases",
            commits,
        )?;
        let placed = engine.cluster.placements();
        let changes =
            [("divide", &placed.divided), ("merge", &placed.merged), ("move", &placed.moved)];
        let changes = changes.map(|(change, count)| (change, count.load(Relaxed) as f64));
        self.by(
            "split_changes_total",
            "What this pod did to splits as the head.",
            "change",
            changes,
        )
    }

    fn one(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.family(name, help, &[], [(Vec::new(), value)])
    }

    fn by<'a>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<()> {
        self.family(name, help, &[label], series.into_iter().map(|(own, value)| (vec![own], value)))
    }

    /// As Prometheus has it, a name that ends in `_total` is a counter's.
    fn family<'a>(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
        series: impl IntoIterator<Item = (Vec<&'a str>, f64)>,
    ) -> Result<()> {
        let (options, series) = (Opts::new(format!("toji_{name}"), help), series.into_iter());
        if name.ends_with("_total") {
            let family = CounterVec::new(options, labels)?;
            series.for_each(|(labels, value)| family.with_label_values(&labels).inc_by(value));
            return self.0.register(Box::new(family));
        }
        let family = GaugeVec::new(options, labels)?;
        series.for_each(|(labels, value)| family.with_label_values(&labels).add(value));
        self.0.register(Box::new(family))
    }
}
