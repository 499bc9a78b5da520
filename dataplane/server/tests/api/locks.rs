//! What a transaction's reads lock, and how long it may wait.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use toji_proto::google::spanner::v1::transaction_options::read_write::ReadLockMode;
use toji_proto::google::spanner::v1::transaction_options::{Mode, ReadWrite};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use tokio::time::{sleep, timeout};

use crate::world::*;

const SCHEMA: &str = "CREATE TABLE T (Id INT64, V INT64) PRIMARY KEY(Id)";
const SECOND: Duration = Duration::from_secs(1);

async fn three_rows() -> World {
    let world = World::new(SCHEMA).await;
    world.write([insert("T(Id,V)", "10,0;20,0;30,0")]).await.unwrap();
    world
}

async fn is_free(world: &World, id: i64) -> bool {
    timeout(SECOND, world.write([upsert("T(Id,V)", &format!("{id},0"))])).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_limit_locks_only_as_far_as_it_reads() {
    for (sql, found, locked, free) in [
        ("SELECT Id FROM T ORDER BY Id LIMIT 1", "10", 5, 25),
        ("SELECT Id FROM T ORDER BY Id DESC LIMIT 1", "30", 35, 15),
        ("SELECT Id FROM T WHERE Id > 10 ORDER BY Id LIMIT 1 FOR UPDATE", "20", 15, 35),
        ("SELECT Id FROM T WHERE Id > 10 ORDER BY Id LIMIT 5", "20;30", 99, 5),
    ] {
        let world = three_rows().await;
        let txn = world.begin().await;
        assert_eq!(txn.sql(sql).await.unwrap(), found);
        assert!(is_free(&world, free).await && !is_free(&world, locked).await, "{sql}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_sees_the_transactions_own_changes() {
    let world = three_rows().await;
    let txn = world.begin().await;
    txn.sql("DELETE T WHERE Id = 10").await.unwrap();
    txn.sql("INSERT T (Id) VALUES (15), (25), (40)").await.unwrap();
    assert_eq!(txn.sql("SELECT Id FROM T ORDER BY Id LIMIT 3").await.unwrap(), "15;20;25");
    assert_eq!(
        txn.sql("SELECT Id FROM T ORDER BY Id DESC LIMIT 9").await.unwrap(),
        "40;30;25;20;15"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lock_hint_keeps_other_readers_out() {
    let world = three_rows().await;
    let read = async |txn: &Txn, hint: read_request::LockHint| {
        let request = ReadRequest {
            transaction: Some(TransactionSelector { selector: txn.selector() }),
            lock_hint: hint.into(),
            ..world.read_request("T", "V", keys("10"))
        };
        timeout(SECOND, world.spanner().read(request)).await.map(Result::unwrap).is_ok()
    };
    let (older, younger) = (world.begin().await, world.begin().await);
    assert!(read(&older, read_request::LockHint::Shared).await);
    assert!(read(&younger, read_request::LockHint::Shared).await);
    assert!(read(&older, read_request::LockHint::Exclusive).await);
    assert!(!read(&world.begin().await, read_request::LockHint::Shared).await);
    refused(younger.commit([]).await, Code::Aborted, "");

    older.sql("@{LOCK_SCANNED_RANGES=exclusive} SELECT V FROM T WHERE Id = 20").await.unwrap();
    let last = world.begin().await;
    timeout(SECOND, last.sql("SELECT V FROM T WHERE Id = 20")).await.unwrap_err();
    assert_eq!(world.query("SELECT V FROM T WHERE Id = 20").await, "0");
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_inline_begin_holds_no_locks() {
    let world = three_rows().await;
    let holder = world.begin().await;
    holder.sql("SELECT V FROM T WHERE Id = 20 FOR UPDATE").await.unwrap();
    let sql = "SELECT V FROM T WHERE Id IN (10, 20)";
    timeout(SECOND, world.query_in(Some(Selector::Begin(read_write())), sql)).await.unwrap_err();
    assert!(is_free(&world, 10).await);
}

#[tokio::test(start_paused = true)]
async fn a_slow_transaction_is_not_starved_by_quick_ones() {
    let world = three_rows().await;
    let is_done = Cell::new(false);
    let quick = async |_| {
        while !is_done.get() {
            let txn = world.begin().await;
            txn.sql("SELECT V FROM T").await.ok();
            sleep(SECOND / 10).await;
            txn.commit([update("T(Id,V)", "10,1")]).await.ok();
        }
    };
    let slow = async {
        sleep(SECOND / 20).await;
        let mut options = ReadWrite::default();
        for attempt in 1.. {
            assert!(attempt <= 3, "each abort leaves fewer that are older");
            let txn =
                world.begin_with(crate::world::options(Mode::ReadWrite(options.clone()))).await;
            txn.sql("SELECT V FROM T").await.ok();
            sleep(3 * SECOND).await;
            if txn.commit([update("T(Id,V)", "20,7")]).await.is_ok() {
                assert!(attempt > 1);
                break;
            }
            options.multiplexed_session_previous_transaction_id = txn.id;
        }
        is_done.set(true);
    };
    tokio::join!(join_all((0..4).map(quick)), slow);
    assert_eq!(world.query("SELECT V FROM T").await, "1;7;0");
}

#[tokio::test(start_paused = true)]
async fn a_transaction_is_not_called_aborted_while_its_commit_may_yet_apply() {
    let world = three_rows().await;
    let (older, txn) = (world.begin().await, world.begin().await);
    older.sql("SELECT * FROM T").await.unwrap();
    let commit = || txn.commit([update("T(Id,V)", "10,5")]);
    timeout(SECOND, commit()).await.unwrap_err();
    // Its client has left, and it waits for a lock for longer than a transaction may be idle.
    for _ in 0..2 {
        sleep(6 * SECOND).await;
        older.sql("SELECT * FROM T").await.unwrap();
    }
    refused(txn.sql("SELECT * FROM T").await, Code::FailedPrecondition, "asked to commit");
    let (resent, _) = tokio::join!(commit(), older.rollback());
    resent.unwrap();
    assert_eq!(world.query("SELECT V FROM T").await, "5;0;0");
}

#[tokio::test(start_paused = true)]
async fn what_an_optimistic_transaction_read_counts_against_the_pods_memory() {
    let schema = "CREATE TABLE K (Name STRING(MAX)) PRIMARY KEY(Name)";
    let world = World::with_memory(schema, 64 << 20).await;
    let mode = ReadWrite { read_lock_mode: ReadLockMode::Optimistic.into(), ..Default::default() };
    let megabyte = keys(&rows(0..250, |n| format!("{n:4000}")));
    for _ in 0..2 {
        let txn = world.begin_with(options(Mode::ReadWrite(mode.clone()))).await;
        let request = ReadRequest {
            transaction: Some(TransactionSelector { selector: txn.selector() }),
            ..world.read_request("K", "Name", megabyte.clone())
        };
        for _ in 0..4 {
            world.spanner().read(request.clone()).await.unwrap();
        }
        refused(world.spanner().read(request).await, Code::FailedPrecondition, "only 4 MiB");
        txn.rollback().await.unwrap();
    }
}
