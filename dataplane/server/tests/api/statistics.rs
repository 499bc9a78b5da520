//! SPANNER_SYS.

use std::time::Duration;

use tokio::time::{advance, sleep};

use crate::world::*;

const SCHEMA: &str = "
    CREATE TABLE Users (Id INT64, Name STRING(MAX), Gold INT64) PRIMARY KEY(Id);
    CREATE TABLE Empty (Id INT64) PRIMARY KEY(Id);
    CREATE INDEX ByGold ON Users(Gold)";

async fn world() -> World {
    let world = World::new(SCHEMA).await;
    world.write([insert("Users(Id,Name,Gold)", "1,a,10;2,b,20;1042,c,30")]).await.unwrap();
    world
}

/// Lets the interval of all that has been done so far come to its end.
async fn pass(world: &World, minutes: u64) {
    let start = world.databases.now().await.unwrap();
    // To live through an hour of heartbeats would take seconds.
    if minutes > 10 {
        advance(Duration::from_mins(minutes)).await;
    }
    while world.databases.now().await.unwrap().since(start).as_secs() < minutes * 60 + 15 {
        sleep(Duration::from_secs(5)).await;
    }
}

fn tags(request: &str, transaction: &str) -> Option<RequestOptions> {
    let (request_tag, transaction_tag) = (request.into(), transaction.into());
    Some(RequestOptions { request_tag, transaction_tag, ..Default::default() })
}

async fn begin_tagged(world: &World, tag: &str) -> Txn {
    let txn = world.begin().await;
    let first = world.sql_request(txn.selector(), "SELECT 1");
    let first = ExecuteSqlRequest { request_options: tags("", tag), ..first };
    world.spanner().execute_sql(first).await.unwrap();
    txn
}

#[tokio::test(start_paused = true)]
async fn statements_and_reads_are_added_up_by_their_text_or_their_tag() {
    let world = world().await;
    for _ in 0..3 {
        world.query("SELECT Name FROM Users WHERE Name > 'a'").await;
    }
    for sql in ["SELECT 1", "SELECT 2", "SELECT 1 / 0"] {
        let request = world.sql_request(None, sql);
        let tagged = ExecuteSqlRequest { request_options: tags("sums\n", ""), ..request };
        world.spanner().execute_sql(tagged).await.ok();
    }
    world.dml("UPDATE Users SET Name = 'z' WHERE Id < 3").await.unwrap();
    world.read("Users", "Name,Gold", keys("1;2")).await.unwrap();
    world.read("Users", "Gold,Name", keys("1;1042")).await.unwrap();
    pass(&world, 1).await;

    let queries = "SELECT REQUEST_TAG, TEXT, SUM(EXECUTION_COUNT), SUM(ALL_FAILED_EXECUTION_COUNT),
          CAST(MAX(AVG_ROWS) AS INT64), CAST(MAX(AVG_ROWS_SCANNED) AS INT64),
          CAST(MAX(AVG_ROWS_WRITTEN) AS INT64), SUM(RUN_IN_RW_TRANSACTION_EXECUTION_COUNT)
        FROM SPANNER_SYS.QUERY_STATS_TOP_MINUTE GROUP BY 1, 2 ORDER BY 1, 2";
    assert_eq!(
        world.query(queries).await,
        ",SELECT Name FROM Users WHERE Name > 'a',3,0,2,3,0,0;\
         ,UPDATE Users SET Name = 'z' WHERE Id < 3,1,0,0,2,2,1;\
         sums_,SELECT 1,2,1,1,0,0,0"
    );
    let reads = "SELECT ARRAY_TO_STRING(READ_COLUMNS, ' '), SUM(EXECUTION_COUNT)
        FROM SPANNER_SYS.READ_STATS_TOP_MINUTE GROUP BY 1";
    assert_eq!(world.query(reads).await, "Users.Gold Users.Name,2");
    // The clock stands still while a statement runs, so each is in the first bucket.
    let median = "SELECT DISTINCT CAST(1e6 * SPANNER_SYS.DISTRIBUTION_PERCENTILE(
          LATENCY_DISTRIBUTION[OFFSET(0)], 50) AS INT64)
        FROM SPANNER_SYS.QUERY_STATS_TOP_MINUTE WHERE REQUEST_TAG != ''";
    assert_eq!(world.query(median).await, "16");
}

#[tokio::test(start_paused = true)]
async fn a_conflict_names_its_row_and_the_tags_of_both_transactions() {
    let world = world().await;
    let (reader, writer) = (begin_tagged(&world, "audit").await, begin_tagged(&world, "pay").await);
    reader.sql("SELECT Name FROM Users WHERE Id = 1042").await.unwrap();
    let finish_reading = async {
        sleep(Duration::from_secs(2)).await;
        reader.commit([delete("Empty", keys("1"))]).await
    };
    let (paid, _) =
        tokio::join!(writer.commit([update("Users(Id,Name)", "1042,d")]), finish_reading);
    paid.unwrap();

    let (older, younger) = (begin_tagged(&world, "pay").await, begin_tagged(&world, "loser").await);
    younger.sql("SELECT Name FROM Users WHERE Id = 1").await.unwrap();
    older.commit([update("Users(Id,Name)", "1,e")]).await.unwrap();
    refused(younger.commit([update("Users(Id,Name)", "1,f")]).await, Code::Aborted, "");
    pass(&world, 2).await;

    let locks = "SELECT CAST(ROW_RANGE_START_KEY AS STRING), CAST(LOCK_WAIT_SECONDS AS INT64),
          r.COLUMN, r.LOCK_MODE, r.TRANSACTION_TAG
        FROM SPANNER_SYS.LOCK_STATS_TOP_MINUTE, UNNEST(SAMPLE_LOCK_REQUESTS) r
        WHERE LOCK_WAIT_SECONDS > 1 ORDER BY 5";
    assert_eq!(
        world.query(locks).await,
        "Users(1042),2,Users.Name,ReaderShared,audit;Users(1042),2,Users.Name,Exclusive,pay"
    );
    let transactions = "SELECT TRANSACTION_TAG, SUM(ATTEMPT_COUNT), SUM(COMMIT_ABORT_COUNT),
          MAX(ARRAY_TO_STRING(WRITE_CONSTRUCTIVE_COLUMNS, ' ')),
          MAX(ARRAY_TO_STRING(WRITE_DELETE_TABLES, ' '))
        FROM SPANNER_SYS.TXN_STATS_TOP_MINUTE WHERE TRANSACTION_TAG != '' GROUP BY 1 ORDER BY 1";
    assert_eq!(
        world.query(transactions).await,
        "audit,1,0,,Empty;loser,1,1,Users.Name,;pay,2,0,Users.Name,"
    );
}

#[tokio::test(start_paused = true)]
async fn longer_intervals_hold_the_same_and_outlast_the_minutes() {
    let world = world().await;
    let users = rows(2000..4000, |id| format!("{id},name {id},{id}"));
    world.write([insert("Users(Id,Name,Gold)", &users)]).await.unwrap();
    for _ in 0..5 {
        pass(&world, 2).await;
        world.read("Users", "Name", all()).await.unwrap();
    }
    pass(&world, 61).await;
    for (interval, count) in [("MINUTE", "NULL"), ("10MINUTE", "5"), ("HOUR", "5")] {
        for kind in ["TOP", "TOTAL"] {
            let table = format!("SPANNER_SYS.READ_STATS_{kind}_{interval}");
            let sum = world.query(&format!("SELECT SUM(EXECUTION_COUNT) FROM {table}")).await;
            assert_eq!(sum, count, "{table}");
        }
    }
    let sizes = "SELECT TABLE_NAME, MAX(USED_BYTES) BETWEEN 2000 AND 200000
        FROM SPANNER_SYS.TABLE_SIZES_STATS_1HOUR GROUP BY 1 ORDER BY 1";
    assert_eq!(world.query(sizes).await, "ByGold,true;Empty,false;Users,true");
    let splits = "SELECT DISTINCT SPLIT_START, SPLIT_LIMIT, ARRAY_LENGTH(AFFECTED_TABLES)
        FROM SPANNER_SYS.SPLIT_STATS_TOP_HOUR";
    assert_eq!(world.query(splits).await, "<begin>,<end>,3");

    let all = "SELECT TABLE_NAME FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = 'SPANNER_SYS'";
    let all = world.query(all).await;
    assert_eq!(all.split(';').count(), 29);
    for table in all.split(';') {
        world.query(&format!("SELECT * FROM SPANNER_SYS.{table}")).await;
    }
}
