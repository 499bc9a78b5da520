use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use toji_proto::google::spanner::v1::transaction_options::read_write::ReadLockMode;
use toji_proto::google::spanner::v1::transaction_options::{
    IsolationLevel, Mode, PartitionedDml, ReadWrite,
};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use tokio::time::{Instant, sleep, timeout};

use crate::world::*;

const ADD_ONE: &str = "UPDATE T SET V = V + 1 WHERE Id = 1";

async fn two_rows() -> World {
    let world =
        World::new("CREATE TABLE T (Id INT64, V INT64) PRIMARY KEY(Id); CREATE INDEX ByV ON T(V)")
            .await;
    world.write([insert("T(Id,V)", "1,0;2,0")]).await.unwrap();
    world
}

fn isolated(level: IsolationLevel, locks: ReadLockMode) -> TransactionOptions {
    let mode = Mode::ReadWrite(ReadWrite { read_lock_mode: locks.into(), ..Default::default() });
    TransactionOptions { isolation_level: level.into(), ..options(mode) }
}

/// Whether a write to the first row gets through without waiting for anyone to be given up on.
async fn is_unlocked(world: &World) -> bool {
    timeout(Duration::from_secs(2), world.write([update("T(Id,V)", "1,9")])).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_transaction_sees_its_own_dml_and_a_failed_statement_leaves_nothing() {
    let world = two_rows().await;
    let txn = world.begin().await;
    assert_eq!(txn.sql("INSERT T (Id, V) VALUES (3, 7) THEN RETURN V + 1").await.unwrap(), "8");
    assert_eq!(txn.sql("DELETE T WHERE Id = 2").await.unwrap(), "1 changed");
    txn.sql(ADD_ONE).await.unwrap();
    refused(txn.sql("INSERT T (Id) VALUES (4), (1)").await, Code::AlreadyExists, "Row [1]");
    assert_eq!(txn.sql("SELECT * FROM T ORDER BY Id DESC").await.unwrap(), "3,7;1,1");
    assert_eq!(txn.sql("SELECT V FROM T@{FORCE_INDEX=ByV} WHERE V >= 0").await.unwrap(), "1;7");
    assert_eq!(world.query("SELECT * FROM T").await, "1,0;2,0");
    txn.commit([]).await.unwrap();
    assert_eq!(world.query("SELECT * FROM T").await, "1,1;3,7");
}

#[tokio::test(start_paused = true)]
async fn concurrent_increments_are_all_kept() {
    let world = two_rows().await;
    let script = format!("SELECT V FROM T; {ADD_ONE}");
    let scripts = (0..20).map(|n| world.dml(if n % 2 == 0 { &script } else { ADD_ONE }));
    join_all(scripts).await.into_iter().for_each(Result::unwrap);
    assert_eq!(world.query("SELECT V FROM T WHERE Id = 1").await, "20");
}

#[tokio::test(start_paused = true)]
async fn a_repeated_seqno_gives_the_first_answer() {
    let world = two_rows().await;
    let txn = world.begin().await;
    for _ in 0..2 {
        assert_eq!(txn.numbered(0, &format!("{ADD_ONE} THEN RETURN V")).await.unwrap(), "1");
    }
    refused(txn.numbered(1, "INSERT T (Id) VALUES (2)").await, Code::AlreadyExists, "");
    txn.numbered(5, "DELETE T WHERE Id = 2").await.unwrap();
    refused(txn.numbered(1, "INSERT T (Id) VALUES (2)").await, Code::AlreadyExists, "");
    refused(txn.numbered(5, ADD_ONE).await, Code::InvalidArgument, "seqno 5");
    txn.commit([]).await.unwrap();
    assert_eq!(world.query("SELECT * FROM T").await, "1,1");
}

#[tokio::test(start_paused = true)]
async fn a_batch_stops_at_its_first_failure_and_is_not_run_twice() {
    let world = two_rows().await;
    let txn = world.begin().await;
    let statement =
        |sql: &str| execute_batch_dml_request::Statement { sql: sql.into(), ..Default::default() };
    let request = ExecuteBatchDmlRequest {
        session: world.session.clone(),
        transaction: Some(TransactionSelector { selector: txn.selector() }),
        statements: [ADD_ONE, ADD_ONE, "INSERT T (Id) VALUES (1)", ADD_ONE].map(statement).into(),
        ..Default::default()
    };
    for _ in 0..2 {
        let response =
            world.spanner().execute_batch_dml(request.clone()).await.unwrap().into_inner();
        assert_eq!(
            (response.result_sets.len(), response.status.unwrap().code),
            (2, Code::AlreadyExists as i32)
        );
    }
    txn.commit([]).await.unwrap();
    assert_eq!(world.query("SELECT V FROM T WHERE Id = 1").await, "2");
}

#[tokio::test(start_paused = true)]
async fn a_resent_commit_gets_the_same_answer_even_where_it_is_forgotten() {
    let world = two_rows().await;
    let mut txn = world.begin().await;
    txn.sql(ADD_ONE).await.unwrap();
    let (first, second) = tokio::join!(txn.commit([]), txn.commit([]));
    txn.world = world.elsewhere();
    assert_eq!([first.unwrap(), second.unwrap()], vec![txn.commit([]).await.unwrap(); 2][..]);
    refused(txn.sql(ADD_ONE).await, Code::FailedPrecondition, "already been committed");
    assert_eq!(world.query("SELECT V FROM T WHERE Id = 1").await, "1");
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_was_called_aborted_elsewhere_never_commits() {
    let world = two_rows().await;
    let mut txn = world.begin().await;
    txn.sql(ADD_ONE).await.unwrap();
    txn.world = world.elsewhere();
    refused(txn.commit([]).await, Code::Aborted, "");
    txn.world = world;
    refused(txn.commit([]).await, Code::Aborted, "");
}

#[tokio::test(start_paused = true)]
async fn a_commit_goes_on_when_its_client_leaves() {
    let world = two_rows().await;
    let (older, younger) = (world.begin().await, world.begin().await);
    older.sql("SELECT * FROM T").await.unwrap();
    let commit = || younger.commit([update("T(Id,V)", "1,5")]);
    timeout(Duration::from_secs(1), commit()).await.unwrap_err();
    older.rollback().await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(world.query("SELECT V FROM T WHERE Id = 1").await, "5");
    commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_idle_transaction_is_aborted_with_retry_info() {
    let world = two_rows().await;
    let txn = world.begin().await;
    for _ in 0..2 {
        sleep(Duration::from_secs(9)).await;
        txn.sql("SELECT * FROM T").await.unwrap();
    }
    assert!(!is_unlocked(&world).await);
    sleep(Duration::from_secs(9)).await;
    assert!(is_unlocked(&world).await);
    let status = txn.commit([]).await.unwrap_err();
    assert_eq!(status.code(), Code::Aborted);
    assert!(
        status.metadata().get_bin("google.rpc.retryinfo-bin").is_some()
            && !status.details().is_empty()
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_inline_begin_holds_no_locks() {
    let world = two_rows().await;
    let begin = || Some(Selector::Begin(read_write()));
    refused(world.query_in(begin(), "SELECT 1 / V FROM T").await, Code::OutOfRange, "");
    assert!(is_unlocked(&world).await);
    let result = world
        .spanner()
        .execute_sql(world.sql_request(begin(), "SELECT * FROM T"))
        .await
        .unwrap()
        .into_inner();
    assert!(result.precommit_token.is_some() && result.metadata.unwrap().transaction.is_some());
    assert!(!is_unlocked(&world).await);
}

#[tokio::test(start_paused = true)]
async fn a_retry_inherits_the_priority_of_its_first_attempt() {
    let world = two_rows().await;
    let mut id = world.begin().await.id;
    sleep(Duration::from_secs(2)).await;
    let rival = world.begin().await;
    rival.sql("SELECT * FROM T").await.unwrap();
    let retry = async |id| {
        sleep(Duration::from_secs(2)).await;
        let mode =
            ReadWrite { multiplexed_session_previous_transaction_id: id, ..Default::default() };
        world.begin_with(options(Mode::ReadWrite(mode))).await
    };
    id = retry(id).await.id;
    let third = retry(id).await;
    timeout(Duration::from_secs(1), third.commit([update("T(Id,V)", "1,5")]))
        .await
        .unwrap()
        .unwrap();
    refused(rival.commit([]).await, Code::Aborted, "");
}

#[tokio::test(start_paused = true)]
async fn each_isolation_level_finds_its_own_conflicts() {
    use IsolationLevel::*;
    use ReadLockMode::*;
    for (level, locks, sql, written, commits) in [
        (Serializable, Optimistic, "SELECT V FROM T WHERE Id = 1", "2,5", false),
        (Serializable, Optimistic, "SELECT V FROM T WHERE Id = 2", "1,5", true),
        (RepeatableRead, Optimistic, "SELECT V FROM T WHERE Id = 1", "2,5", true),
        (RepeatableRead, Optimistic, "SELECT V FROM T WHERE Id = 1 FOR UPDATE", "2,5", false),
        (RepeatableRead, Optimistic, "SELECT V FROM T WHERE Id = 2", "1,5", false),
        (RepeatableRead, Pessimistic, "SELECT V FROM T WHERE Id = 1", "1,5", false),
    ] {
        let world = two_rows().await;
        let txn = world.begin_with(isolated(level, locks)).await;
        assert_eq!(txn.sql(sql).await.unwrap(), "0");
        assert!(is_unlocked(&world).await);
        assert_eq!(txn.sql(sql).await.unwrap(), "0");
        let outcome = txn
            .commit([update("T(Id,V)", written)])
            .await
            .map(drop)
            .map_err(|status| status.code());
        assert_eq!(
            outcome,
            if commits { Ok(()) } else { Err(Code::Aborted) },
            "{level:?} {locks:?} {sql}"
        );
    }
    let world = two_rows().await;
    let txn = world.begin_with(isolated(RepeatableRead, Pessimistic)).await;
    txn.sql("SELECT V FROM T WHERE Id = 1 FOR UPDATE").await.unwrap();
    assert!(!is_unlocked(&world).await);
}

#[tokio::test(start_paused = true)]
async fn partitioned_dml_goes_past_the_limit_of_one_transaction() {
    let world = two_rows().await;
    world.write([insert("T(Id,V)", &rows(3..2501, |id| format!("{id},0")))]).await.unwrap();
    let txn = world.begin_with(options(Mode::PartitionedDml(PartitionedDml {}))).await;
    assert_eq!(
        txn.sql("UPDATE T SET V = V + 1 WHERE V >= 0 AND Id != 7").await.unwrap(),
        "2499 changed"
    );
    assert_eq!(world.query("SELECT V, COUNT(*) FROM T GROUP BY V ORDER BY V").await, "0,1;1,2499");
    refused(txn.sql("INSERT T (Id) VALUES (0)").await, Code::InvalidArgument, "INSERT");
    refused(txn.commit([]).await, Code::FailedPrecondition, "read-write");
}

#[tokio::test(start_paused = true)]
async fn pooled_sessions_are_listed_deleted_and_expired() {
    let mut world = two_rows().await;
    let (deleted, abandoned) =
        (world.new_session(false).await.name, world.new_session(false).await.name);
    let list = async |world: &World| {
        let request = ListSessionsRequest { database: DATABASE.into(), ..Default::default() };
        let sessions = world.spanner().list_sessions(request).await.unwrap().into_inner().sessions;
        sessions.into_iter().map(|session| session.name).collect::<Vec<_>>()
    };
    world.session = deleted.clone();
    assert_eq!(world.elsewhere().query("SELECT 1").await, "1");
    world.spanner().delete_session(DeleteSessionRequest { name: deleted }).await.unwrap();
    let status = world.query_in(None, "SELECT 1").await.unwrap_err();
    assert_eq!(status.message(), format!("Session not found: {}", world.session));
    assert!(status.metadata().get_bin("google.rpc.resourceinfo-bin").is_some());

    let now = world.databases.now().await.unwrap();
    world.databases.expire(now.plus(Duration::from_secs(3600))).await.unwrap();
    assert_eq!(list(&world).await, [abandoned]);
    world.databases.expire(now.plus(Duration::from_secs(2 * 3600))).await.unwrap();
    assert_eq!(list(&world).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_multiplexed_session_takes_no_room_and_cannot_be_deleted() {
    let world = two_rows().await;
    let session = world.new_session(true).await;
    assert!(session.multiplexed);
    let request = ListSessionsRequest { database: DATABASE.into(), ..Default::default() };
    assert_eq!(world.spanner().list_sessions(request).await.unwrap().into_inner().sessions, []);
    let deletion =
        world.spanner().delete_session(DeleteSessionRequest { name: session.name }).await;
    refused(deletion, Code::InvalidArgument, "multiplexed");
}

#[tokio::test(start_paused = true)]
async fn only_a_commit_may_follow_the_last_statement() {
    let world = two_rows().await;
    let txn = world.begin().await;
    let last = ExecuteSqlRequest {
        last_statement: true,
        seqno: 9,
        ..world.sql_request(txn.selector(), ADD_ONE)
    };
    for _ in 0..2 {
        world.spanner().execute_sql(last.clone()).await.unwrap();
    }
    for sql in [ADD_ONE, "SELECT * FROM T"] {
        refused(txn.sql(sql).await, Code::FailedPrecondition, "last statement");
    }
    assert_eq!(world.query("SELECT V FROM T WHERE Id = 1").await, "0");
    txn.commit([]).await.unwrap();
    assert_eq!(world.query("SELECT V FROM T WHERE Id = 1").await, "1");
}

#[tokio::test(start_paused = true)]
async fn commits_that_allow_a_delay_set_out_together_and_within_it() {
    let world = two_rows().await;
    let commit = async |target, delay_millis: u64| {
        let single_use = commit_request::Transaction::SingleUseTransaction(read_write());
        let request = CommitRequest {
            max_commit_delay: Duration::from_millis(delay_millis).try_into().ok(),
            ..world.commit_request(single_use, vec![upsert(target, "3")])
        };
        world.spanner().commit(request).await
    };
    // These never reach the disk, so each is answered at the moment that it sets out.
    let set_out = async |after_millis, delay_millis| {
        sleep(Duration::from_millis(after_millis)).await;
        let sent = Instant::now();
        refused(commit("Missing(Id)", delay_millis).await, Code::NotFound, "Missing");
        assert!(sent.elapsed() <= Duration::from_millis(delay_millis));
        Instant::now()
    };
    for (delay_millis, batches) in [(0, 32..=32), (5, 8..=9), (500, 2..=3)] {
        let moments = join_all((0..32).map(|after| set_out(after, delay_millis))).await;
        let count = BTreeSet::from_iter(moments).len();
        assert!(batches.contains(&count), "{count} batches with a delay of {delay_millis} ms");
    }
    commit("T(Id)", 500).await.unwrap();
    refused(commit("T(Id)", 501).await, Code::InvalidArgument, "500 ms");
}
