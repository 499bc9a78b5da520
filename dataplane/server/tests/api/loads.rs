//! Batches that commit as table files, and the holds of exports.

use std::time::Duration;

use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound;
use toji_proto::toji::v1::transfer_client::TransferClient;
use toji_proto::toji::v1::{Batch, LoadRequest};
use toji_schema::{Value, packed};
use tokio::time::sleep;

use crate::pods::Pods;
use crate::world::*;

const SCHEMA: &str = "
    CREATE TABLE P (Id INT64) PRIMARY KEY(Id);
    CREATE TABLE C (Id INT64, K INT64, V INT64 NOT NULL DEFAULT (1), Other INT64,
        Twice INT64 AS (2 * V) STORED, CONSTRAINT Positive CHECK (V > 0),
        CONSTRAINT Refers FOREIGN KEY (Other) REFERENCES C (K),
    ) PRIMARY KEY(Id, K), INTERLEAVE IN PARENT P ON DELETE CASCADE;
    CREATE INDEX ByTwice ON C(Twice DESC);
    CREATE TABLE Keyless (Id STRING(36) DEFAULT (GENERATE_UUID()), V INT64) PRIMARY KEY(Id)";
const BY_INDEX: &str = "SELECT K, Twice FROM C@{FORCE_INDEX=ByTwice} ORDER BY Twice DESC, K";

/// `target` is `Table(Column,Column)`, all of them INT64. The same rows have the same id.
fn batch(target: &str, rows: &str) -> Batch {
    let (table, columns) = target.trim_end_matches(')').split_once('(').unwrap();
    let mut bytes = Vec::new();
    for text in rows.split([',', ';']) {
        packed::put(&mut bytes, &Value::from(text.parse::<i64>().ok()), &mut Vec::new());
    }
    Batch {
        database: DATABASE.into(),
        id: format!("{target} {rows}"),
        table: table.into(),
        columns: columns.split(',').map(String::from).collect(),
        types: columns.split(',').map(|_| "INT64".into()).collect(),
        rows: bytes.into(),
        row_count: rows.split(';').count() as u64,
        as_files: true,
        ..Batch::default()
    }
}

impl World {
    async fn send(&self, messages: Vec<Option<Batch>>) -> Answer<()> {
        let messages = messages.into_iter().map(|batch| LoadRequest { batch });
        TransferClient::new(self.routes.clone())
            .load(futures::stream::iter(messages))
            .await
            .map(drop)
    }

    async fn load(&self, batch: Batch) -> Answer<()> {
        self.send(vec![Some(batch), None]).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_held_to_every_rule_and_leaves_nothing_if_it_fails() {
    let world = World::new(SCHEMA).await;
    world.load(batch("P(Id)", "3;1;2")).await.unwrap();
    world.write([insert("C(Id,K,V)", "2,20,5")]).await.unwrap();
    world.load(batch("C(Id,K,Other)", "3,30,10;1,10,20;1,11,NULL")).await.unwrap();
    let loaded = "20,10;10,2;11,2;30,2";
    assert_eq!(world.query(BY_INDEX).await, loaded);

    for (target, rows, code, words) in [
        ("C(Id,K)", "1,5;2,20", Code::AlreadyExists, "Row [2, 20]"),
        ("C(Id,K)", "1,5;3,30", Code::AlreadyExists, "Row [3, 30]"),
        ("C(Id,K)", "1,5;1,5", Code::AlreadyExists, "Row [1, 5]"),
        ("C(Id,K)", "1,5;2,11", Code::AlreadyExists, "Unique index"),
        ("C(Id,K)", "1,5;4,6", Code::NotFound, "Parent row [4]"),
        ("C(Id,K,Other)", "1,5,5;1,6,7", Code::FailedPrecondition, "Refers"),
        ("C(Id,K,V)", "1,5,1;1,6,0", Code::OutOfRange, "Positive"),
        ("C(Id,K,V)", "1,5,NULL", Code::FailedPrecondition, "must not be NULL"),
        ("C(Id,K,Twice)", "1,5,2", Code::FailedPrecondition, "generated"),
        ("C(Id,K)", "1,5;1", Code::InvalidArgument, "malformed"),
    ] {
        refused(world.load(batch(target, rows)).await, code, words);
    }
    let also = vec![delete("P", keys("1"))];
    let with_delete = Batch { also, ..batch("Keyless(V)", "1") };
    refused(world.load(with_delete).await, Code::InvalidArgument, "insert_or_update");
    refused(world.send(vec![Some(batch("C(Id,K)", "1,5"))]).await, Code::Aborted, "not committed");
    assert_eq!(world.query(BY_INDEX).await, loaded);
}

#[tokio::test(start_paused = true)]
async fn loaded_rows_are_versions_of_their_commit() {
    let world = World::new(SCHEMA).await;
    world.write([insert("P(Id)", "1;2")]).await.unwrap();
    world.write([delete("P", all())]).await.unwrap();
    let before = world.begin_with(read_only(TimestampBound::Strong(true))).await;
    world.load(batch("P(Id)", "1;2;3")).await.unwrap();
    let after = world.begin_with(read_only(TimestampBound::Strong(true))).await;
    world.write([delete("P", keys("2"))]).await.unwrap();
    assert_eq!(before.sql("SELECT Id FROM P").await.unwrap(), "");
    assert_eq!(after.sql("SELECT Id FROM P").await.unwrap(), "1;2;3");
    assert_eq!(world.query("SELECT Id FROM P").await, "1;3");
}

#[tokio::test(start_paused = true)]
async fn a_pod_holds_only_a_few_batches_and_none_beyond_its_memory() {
    let world = World::with_memory(SCHEMA, 64 << 20).await;
    let seats = Vec::from_iter(std::iter::from_fn(|| world.databases.seat_for_load().ok()));
    refused(world.load(batch("P(Id)", "1")).await, Code::Unavailable, "other loads");
    drop(seats);
    let huge = Batch { id: "huge".into(), ..batch("P(Id)", &rows(0..120_000, |n| n.to_string())) };
    refused(world.load(huge).await, Code::FailedPrecondition, "MiB of memory");
    world.load(batch("P(Id)", "1")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_held_timestamp_outlives_the_retention_and_then_goes() {
    let world = World::new(SCHEMA).await;
    world.write([insert("P(Id)", "1")]).await.unwrap();
    let held = world.databases.now().await.unwrap();
    let snapshot = world.begin_with(read_only(TimestampBound::Strong(true))).await;
    world.write([delete("P", all())]).await.unwrap();
    for _ in 0..16 {
        world.databases.hold(DATABASE, held).await.unwrap();
        sleep(Duration::from_secs(5 * 60)).await;
    }
    assert_eq!(snapshot.sql("SELECT Id FROM P").await.unwrap(), "1");
    sleep(Duration::from_secs(30 * 60)).await;
    refused(snapshot.sql("SELECT Id FROM P").await, Code::FailedPrecondition, "no longer kept");
    assert!(world.databases.hold(DATABASE, held).await.is_err());
}

#[test]
fn a_batch_whose_keys_are_new_each_time_is_applied_once() {
    Pods::test(SCHEMA, async |pods| {
        let world = pods.at("n1a");
        let database = world.databases.snapshot(DATABASE, toji_database::Bound::Strong).await;
        let database = database.unwrap().database;
        let layout = &database.schema.require_table("Keyless").unwrap().layout;
        let [start, end] = ["8", "g"].map(|id| layout.stored_key(database.id, &[id.into()]));
        pods.move_range(toji_encoding::KeyRange::new(start, end), 2).await;
        for pod in crate::pods::NODES.as_flattened().repeat(2) {
            pods.at(pod).load(batch("Keyless(V)", "7")).await.unwrap();
        }
        assert_eq!(world.query("SELECT V FROM Keyless").await, "7");
    });
}
