//! Statements that take much time or memory.

use std::time::Duration;

use tokio::time::{advance, sleep};

use crate::world::*;

const SCHEMA: &str = "CREATE TABLE T (Id INT64, V INT64) PRIMARY KEY(Id)";

#[tokio::test(start_paused = true)]
async fn an_endless_query_holds_up_no_other_and_stops_with_its_call() {
    let world = World::new(SCHEMA).await;
    let list = "UNNEST(GENERATE_ARRAY(1, 10000))";
    let text = format!("SELECT COUNT(*) FROM {list} a, {list} b, {list} c WHERE a + b + c > 0");
    let request = world.sql_request(None, &text);
    let others = async {
        for id in 0..3 {
            world.write([insert("T(Id)", &id.to_string())]).await.unwrap();
        }
        world.query("SELECT COUNT(*) FROM T").await
    };
    // All of this shares one thread, and the clock moves by itself only when nothing is running.
    let clock = async {
        loop {
            advance(Duration::from_millis(5)).await;
        }
    };
    let mut spanner = world.spanner();
    tokio::select! {
        biased;
        _ = spanner.execute_streaming_sql(request) => panic!("it has no end"),
        count = others => assert_eq!(count, "3"),
        () = clock => {}
    }
    sleep(Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_sort_a_join_and_an_aggregate_that_outgrow_memory_use_the_disk() {
    // A statement may keep 21 MiB there, and these rows are 32 MB.
    let world = World::new(SCHEMA).await.elsewhere();
    let wide =
        "(SELECT n, CONCAT(CAST(MOD(n * 7, 3001) AS STRING), REPEAT('0123456789', 1600)) AS s
        FROM UNNEST(GENERATE_ARRAY(1, 2000)) n)";
    let least = (1..=2000).min_by_key(|n| format!("{}0123456789", n * 7 % 3001)).unwrap();
    for (text, expected) in [
        (
            format!("SELECT n FROM {wide} ORDER BY s DESC LIMIT 5000 OFFSET 1999"),
            &*least.to_string(),
        ),
        (
            format!("SELECT n, LENGTH(s) FROM UNNEST([1, 0]) n LEFT JOIN {wide} USING (n)"),
            "1,16001;0,NULL",
        ),
        (
            format!("SELECT COUNT(*), MAX(c) FROM (SELECT COUNT(*) AS c FROM {wide} GROUP BY s)"),
            "2000,1",
        ),
    ] {
        assert_eq!(world.query(&text).await, expected, "{text}");
    }
    let collected = format!("SELECT ARRAY_LENGTH(ARRAY_AGG(s)) FROM {wide}");
    refused(world.query_in(None, &collected).await, Code::FailedPrecondition, "MiB of memory");
}

#[tokio::test(start_paused = true)]
async fn a_transaction_reads_its_own_many_writes_a_page_at_a_time() {
    let world = World::new(SCHEMA).await;
    world.write([insert("T(Id,V)", &rows(0..1500, |n| format!("{},0", 2 * n)))]).await.unwrap();
    let txn = world.begin().await;
    txn.sql("INSERT T (Id, V) SELECT 2 * n + 1, 1 FROM UNNEST(GENERATE_ARRAY(0, 1499)) n")
        .await
        .unwrap();
    txn.sql("DELETE T WHERE Id < 10 OR Id >= 2990 OR MOD(Id, 3) = 0").await.unwrap();
    let left: Vec<_> = (10..2990).filter(|id| id % 3 != 0).map(|id| id.to_string()).collect();
    let reversed: Vec<_> = left.iter().rev().cloned().collect();
    for (order, expected) in [("", &left), ("DESC", &reversed)] {
        for (filter, count) in
            [("TRUE", 2), ("TRUE", 3000), ("Id IN UNNEST(GENERATE_ARRAY(0, 3000))", 3000)]
        {
            let text = format!("SELECT Id FROM T WHERE {filter} ORDER BY Id {order} LIMIT {count}");
            assert!(
                txn.sql(&text).await.unwrap() == expected[..count.min(left.len())].join(";"),
                "{text}"
            );
        }
    }
}
