//! What must hold whichever pod a call reaches, and whichever pod dies.

use std::time::Duration;

use futures::future::join_all;
use object_store::ObjectStoreExt;
use toji_encoding::key::DatabaseId;
use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound::Strong;
use toji_proto::google::spanner::v1::transaction_options::{IsolationLevel, Mode, PartitionedDml};
use tokio::time::{Instant, sleep, timeout};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::pods::{NODES, Pods};
use crate::reads::{messages, strings};
use crate::world::*;

const SCHEMA: &str = "CREATE TABLE T (Id INT64, V INT64) PRIMARY KEY(Id)";
const ADD_ONE: &str = "UPDATE T SET V = V + 1 WHERE Id IN (1, 11)";
const VALUES: &str = "SELECT V FROM T ORDER BY Id";

/// Row 1 is on the first node, and row 11 on the second.
fn on_two_nodes(test: impl AsyncFnOnce(&Pods) + 'static) {
    Pods::test(SCHEMA, async |pods| {
        pods.move_rows("T", 10..20).await;
        pods.at("n1a").write([insert("T(Id,V)", "1,0;11,0")]).await.unwrap();
        test(pods).await;
    });
}

#[test]
fn a_transactions_calls_may_arrive_at_any_pod() {
    on_two_nodes(async |pods| {
        let mut txn = pods.at("n2b").begin().await;
        for (seqno, pod) in (1..).zip(NODES.as_flattened()) {
            txn.world = pods.at(pod);
            // It is the same request each time that is sent again.
            for seqno in 1..=seqno.min(2) {
                assert_eq!(txn.numbered(seqno, ADD_ONE).await.unwrap(), "2 changed");
            }
            let streamed =
                messages(&txn.world, txn.world.sql_request(txn.selector(), VALUES)).await;
            assert_eq!(strings(&streamed), vec![seqno.min(2).to_string(); 2]);
        }
        let read = ReadRequest {
            transaction: Some(TransactionSelector { selector: txn.selector() }),
            ..txn.world.read_request("T", "V", all())
        };
        assert_eq!(text(txn.world.spanner().read(read).await.unwrap().get_ref()), "2;2");
        txn.commit([insert("T(Id,V)", "12,7")]).await.unwrap();
        assert_eq!(pods.at("n1c").query(VALUES).await, "2;2;7");

        let mut txn = pods.at("n1a").begin().await;
        txn.sql(ADD_ONE).await.unwrap();
        txn.world = pods.at("n2a");
        txn.rollback().await.unwrap();
        timeout(Duration::from_secs(1), txn.world.dml(ADD_ONE)).await.unwrap().unwrap();
        let status = txn.sql(ADD_ONE).await.unwrap_err();
        assert_eq!(status.code(), Code::Aborted);
        assert!(status.metadata().get_bin("google.rpc.retryinfo-bin").is_some());
    });
}

#[test]
fn a_resent_commit_applies_once_across_a_failover() {
    on_two_nodes(async |pods| {
        // The pod that holds both transactions is also the head, and decides their commits.
        let doomed = pods.leader(1).await;
        let (mut done, mut open) = (pods.at(doomed).begin().await, pods.at(doomed).begin().await);
        done.sql(ADD_ONE).await.unwrap();
        let answer = done.commit([]).await.unwrap();
        open.sql(ADD_ONE).await.unwrap();
        pods.crash(doomed).await;
        for pod in NODES.as_flattened().iter().filter(|pod| **pod != doomed) {
            (done.world, open.world) = (pods.at(pod), pods.at(pod));
            assert_eq!(done.commit([]).await.unwrap(), answer);
            refused(open.commit([]).await, Code::Aborted, "");
        }
        done.world.dml(ADD_ONE).await.unwrap();
        assert_eq!(done.world.query(VALUES).await, "2;2");
    });
}

#[test]
fn a_commit_whose_pod_dies_midway_is_applied_exactly_if_its_resend_says_so() {
    let outcomes = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
    for millis in [0, 16, 32, 200] {
        let outcomes = outcomes.clone();
        on_two_nodes(async move |pods| {
            let doomed = pods.leader(2).await;
            let mut txn = pods.at(doomed).begin().await;
            txn.sql(ADD_ONE).await.unwrap();
            timeout(Duration::from_millis(millis), txn.commit([])).await.ok();
            pods.crash(doomed).await;
            txn.world = pods.at("n1b");
            let outcome = txn.commit([]).await.map(drop).map_err(|status| status.code());
            let values = txn.world.query(VALUES).await;
            assert!(matches!((outcome, &*values), (Ok(()), "1;1") | (Err(Code::Aborted), "0;0")));
            outcomes.borrow_mut().push(outcome.is_ok());
        });
    }
    assert!(outcomes.borrow().contains(&true) && outcomes.borrow().contains(&false));
}

#[test]
fn repeatable_read_commits_across_nodes_do_not_deadlock() {
    on_two_nodes(async |pods| {
        let isolation_level = IsolationLevel::RepeatableRead.into();
        let options = TransactionOptions { isolation_level, ..read_write() };
        for round in 1..=8 {
            // Each prepares on the node where the other decides.
            let begin = async |pod| {
                let txn = pods.at(pod).begin_with(options.clone()).await;
                txn.sql(ADD_ONE).await.map(|_| txn).unwrap()
            };
            let (first, second) = tokio::join!(begin("n1a"), begin("n2a"));
            let started = Instant::now();
            let late = async {
                sleep(Duration::from_millis(4 * (round - 1))).await;
                second.commit([]).await
            };
            let mut codes = <[_; 2]>::from(tokio::join!(first.commit([]), late))
                .map(|answer| answer.err().map(|status| status.code() as i32));
            codes.sort();
            assert_eq!(codes, [None, Some(Code::Aborted as i32)]);
            assert!(started.elapsed() < Duration::from_secs(1), "neither waited for a time-out");
            assert_eq!(first.world.query(VALUES).await, format!("{round};{round}"));
        }
    });
}

#[test]
fn a_stream_goes_on_at_another_pod_after_its_own_dies_and_its_rows_move() {
    on_two_nodes(async |pods| {
        let world = pods.at("n2c");
        world.write([insert("T(Id)", "2;3;12;13;21;22")]).await.unwrap();
        let request = world.sql_request(None, "SELECT Id, REPEAT('x', 300000) FROM T");
        let mut stream = world.spanner().execute_streaming_sql(request.clone()).await.unwrap();
        let first = stream.get_mut().message().await.unwrap().unwrap();
        pods.crash("n2c").await;
        pods.move_rows("T", 2..10).await;
        let world = pods.at("n1b");
        world.write([delete("T", all())]).await.unwrap();
        let request = ExecuteSqlRequest { resume_token: first.resume_token.clone(), ..request };
        let values = [strings(&[first]), strings(&messages(&world, request).await)].concat();
        let ids: Vec<_> = values.iter().step_by(2).collect();
        assert_eq!(ids, ["1", "2", "3", "11", "12", "13", "21", "22"]);
    });
}

#[test]
fn sessions_and_read_only_transactions_outlive_a_restart() {
    on_two_nodes(async |pods| {
        let pooled = pods.at("n1a").new_session(false).await.name;
        let snapshot = pods.at("n1a").begin_with(read_only(Strong(true))).await.selector();
        pods.restart().await;
        for session in [pooled, pods.at("n2b").session] {
            World { session, ..pods.at("n2b") }.dml(ADD_ONE).await.unwrap();
        }
        assert_eq!(pods.at("n2c").query(VALUES).await, "2;2");
        assert_eq!(pods.at("n2c").query_in(snapshot, VALUES).await.unwrap(), "0;0");
    });
}

#[test]
fn partitions_follow_splits_and_partitioned_dml_covers_every_node() {
    on_two_nodes(async |pods| {
        let world = pods.at("n1a");
        world.write([insert("T(Id,V)", "9,0;10,0;19,0;20,0")]).await.unwrap();
        let dml = world.begin_with(options(Mode::PartitionedDml(PartitionedDml {}))).await;
        assert_eq!(dml.sql("UPDATE T SET V = V + Id WHERE TRUE").await.unwrap(), "6 changed");

        let selector = world.begin_with(read_only(Strong(true))).await.selector();
        let read = ReadRequest {
            transaction: Some(TransactionSelector { selector }),
            ..world.read_request("T", "V", all())
        };
        for (max_partitions, expected) in
            [(0, &["1;9", "10;11;19", "20"][..]), (2, &["1;9;10;11;19", "20"])]
        {
            let ReadRequest { session, transaction, table, columns, key_set, .. } = read.clone();
            let request = PartitionReadRequest {
                session,
                transaction,
                table,
                columns,
                key_set,
                partition_options: Some(PartitionOptions { max_partitions, ..Default::default() }),
                ..Default::default()
            };
            let partitions = world.spanner().partition_read(request).await.unwrap().into_inner();
            let redeem = async |(Partition { partition_token }, pod)| {
                let request = ReadRequest { partition_token, ..read.clone() };
                text(pods.at(pod).spanner().read(request).await.unwrap().get_ref())
            };
            let found = join_all(partitions.partitions.into_iter().zip(NODES[1]).map(redeem));
            assert_eq!(found.await, expected);
        }
    });
}

#[test]
fn a_pod_without_a_quorum_is_not_healthy() {
    on_two_nodes(async |pods| {
        let mut health = HealthClient::new(pods.at("n1a").routes);
        let mut changes = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
        assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
        pods.crash("n1b").await;
        pods.crash("n1c").await;
        // The pod closes the connection too, and may do that first.
        if let Ok(change) = changes.message().await {
            assert_eq!(change.unwrap().status(), ServingStatus::NotServing);
        }
        let mut health = HealthClient::new(pods.at("n1a").routes);
        sleep(Duration::from_secs(3)).await;
        refused(health.check(HealthCheckRequest::default()).await, Code::Unavailable, "lost touch");
    });
}

#[test]
fn every_node_writes_again_soon_after_either_leader_falls_silent() {
    for node in [1, 2] {
        on_two_nodes(async move |pods| {
            let silent = pods.leader(node).await;
            let world = pods.at(NODES[2 - node][0]);
            let write = async || world.write([upsert("T(Id,V)", "1,5;11,5")]).await.unwrap();
            write().await;
            pods.cut_off(silent).await;
            timeout(Duration::from_millis(1500), write()).await.unwrap();
        });
    }
}

#[test]
fn a_pod_that_is_cut_off_ends_its_calls_and_refuses_more() {
    on_two_nodes(async |pods| {
        let world = pods.at("n2c");
        world.query(VALUES).await;
        pods.cut_off("n2c").await;
        let under_way = timeout(Duration::from_secs(3), world.query_in(None, VALUES));
        assert_eq!(under_way.await.unwrap().unwrap_err().code(), Code::Unavailable);
        refused(world.query_in(None, VALUES).await, Code::Unavailable, "Try another pod");
    });
}

#[test]
fn the_pieces_that_a_dead_leader_logged_of_a_large_commit_are_discarded() {
    Pods::test("CREATE TABLE T (Id INT64, S STRING(MAX)) PRIMARY KEY(Id)", async |pods| {
        let (leader, world) = (pods.leader(1).await, pods.at("n2a"));
        let follower = NODES[0].into_iter().find(|pod| *pod != leader).unwrap();
        let rows = rows(0..13, |id| format!("{id},{}", "x".repeat(1 << 20)));
        let crash = async {
            pods.until_disk_holds(follower, 4 << 20).await;
            pods.crash(leader).await;
        };
        tokio::join!(world.write([insert("T(Id,S)", &rows)]), crash).0.unwrap();
        assert_eq!(world.query("SELECT SUM(LENGTH(S)) FROM T").await, (13 << 20).to_string());
    });
}

#[test]
fn rows_stay_with_their_caches_while_the_bucket_cannot_be_read() {
    Pods::test(SCHEMA, async |pods| {
        pods.bucket.put(&"claims/00000001".into(), "unreadable".into()).await.unwrap();
        let refusal = pods.try_to_move(DatabaseId(77).range(), 2).await.unwrap_err();
        assert!(refusal.message().contains("claims/00000001"), "{refusal}");
    });
}
