use std::time::Duration;

use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound::*;
use toji_proto::google::spanner::v1::transaction_selector::Selector;

use crate::world::*;

const SCHEMA: &str = "CREATE TABLE T (A INT64, B INT64, Text STRING(MAX)) PRIMARY KEY(A, B DESC);
    CREATE INDEX ByB ON T(B)";

pub async fn messages(world: &World, request: ExecuteSqlRequest) -> Vec<PartialResultSet> {
    let mut stream = world.spanner().execute_streaming_sql(request).await.unwrap().into_inner();
    let mut all = Vec::new();
    while let Some(message) = stream.message().await.unwrap() {
        all.push(message);
    }
    all
}

/// The strings of these messages, with their chunks joined.
pub fn strings(messages: &[PartialResultSet]) -> Vec<String> {
    let (mut values, mut continues) = (Vec::<String>::new(), false);
    for message in messages {
        let mut texts = message.values.iter().map(value_text);
        if continues {
            values.last_mut().unwrap().push_str(&texts.next().unwrap());
        }
        values.extend(texts);
        continues = message.chunked_value;
    }
    values
}

#[tokio::test(start_paused = true)]
async fn reads_go_by_key_range_index_and_limit() {
    let world = World::new(SCHEMA).await;
    world.write([insert("T(A,B)", "1,1;1,2;2,1;3,3")]).await.unwrap();
    assert_eq!(world.read("T", "A,B", keys("3,3;1,1;9,9;1,1")).await.unwrap(), "1,1;3,3");
    assert_eq!(world.read("T", "A,B", range("1", "3")).await.unwrap(), "1,2;1,1;2,1");
    assert_eq!(world.read("T@ByB", "A", keys("1")).await.unwrap(), "1;2");
    let limited = ReadRequest { limit: 3, ..world.read_request("T@ByB", "B", all()) };
    assert_eq!(text(world.spanner().read(limited).await.unwrap().get_ref()), "1;1;2");
    refused(world.read("T@ByB", "Text", all()).await, Code::NotFound, "index ByB: Text");
    refused(world.read("T@None", "A", all()).await, Code::NotFound, "Index not found");
    refused(world.read("T", "A", keys("1")).await, Code::FailedPrecondition, "key parts");
}

#[tokio::test(start_paused = true)]
async fn a_stale_read_sees_the_rows_and_the_schema_of_its_time() {
    let world = World::new(SCHEMA).await;
    let first =
        world.write([insert("T(A,B,Text)", "1,1,old")]).await.unwrap().commit_timestamp.unwrap();
    let snapshot = world.begin_with(read_only(Strong(true))).await;
    tokio::time::sleep(Duration::from_secs(20)).await;
    world.ddl("ALTER TABLE T DROP COLUMN Text").await.unwrap();
    world.write([insert("T(A,B)", "2,2")]).await.unwrap();

    let seconds = |seconds| prost_types::Duration { seconds, nanos: 0 };
    let after = |seconds| prost_types::Timestamp { seconds: first.seconds + seconds, ..first };
    for world in [&world, &world.elsewhere()] {
        let at = async |bound| {
            world.query_in(Some(Selector::SingleUse(read_only(bound))), "SELECT * FROM T").await
        };
        assert_eq!(
            world.query_in(snapshot.selector(), "SELECT * FROM T").await.unwrap(),
            "1,1,old"
        );
        assert_eq!(at(ReadTimestamp(first)).await.unwrap(), "1,1,old");
        assert_eq!(at(ExactStaleness(seconds(10))).await.unwrap(), "1,1,old");
        assert_eq!(at(MinReadTimestamp(first)).await.unwrap(), "1,1;2,2");
        assert_eq!(at(MaxStaleness(seconds(60))).await.unwrap(), "1,1;2,2");
        refused(at(ExactStaleness(seconds(3601))).await, Code::FailedPrecondition, "staleness");
        refused(at(ExactStaleness(seconds(-1))).await, Code::InvalidArgument, "negative");
    }
    let future = world.query_in(
        Some(Selector::SingleUse(read_only(ReadTimestamp(after(40))))),
        "SELECT A FROM T",
    );
    let meanwhile = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        world.write([insert("T(A,B)", "3,3")]).await.unwrap();
    };
    assert_eq!(tokio::join!(future, meanwhile).0.unwrap(), "1;2;3");
    let lasting = Some(Selector::Begin(read_only(MaxStaleness(seconds(1)))));
    refused(world.query_in(lasting, "SELECT 1").await, Code::InvalidArgument, "single-use");
}

#[tokio::test(start_paused = true)]
async fn a_stream_resumes_elsewhere_from_any_token_with_no_row_lost_or_repeated() {
    let world = World::new(SCHEMA).await;
    let row = |a| format!("{a},0,{}", "é".repeat(if a == 3 { 1_200_000 } else { 200_000 }));
    world.write([insert("T(A,B,Text)", &rows(0..8, row))]).await.unwrap();
    let request = world.sql_request(None, "SELECT GENERATE_UUID(), Text FROM T");
    let whole = messages(&world, request.clone()).await;
    assert!(whole.iter().any(|message| message.chunked_value) && whole.last().unwrap().last);
    assert!(whole.iter().all(|message| prost::Message::encoded_len(message) < 1_100_000));
    assert_eq!(
        strings(&whole).iter().map(String::len).sum::<usize>(),
        8 * 36 + 7 * 400_000 + 2_400_000
    );

    world.write([delete("T", all())]).await.unwrap();
    let tokens: Vec<_> =
        (0..whole.len()).filter(|&at| !whole[at].resume_token.is_empty()).collect();
    assert!(tokens.len() > 2);
    for at in tokens {
        let request =
            ExecuteSqlRequest { resume_token: whole[at].resume_token.clone(), ..request.clone() };
        let rest = messages(&world.elsewhere(), request).await;
        assert!([strings(&whole[..=at]), strings(&rest)].concat() == strings(&whole));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_rows_have_changed_is_not_resumed() {
    let world = World::new(SCHEMA).await;
    world.write([insert("T(A,B)", "1,0;2,0;3,0;4,0")]).await.unwrap();
    let txn = world.begin().await;
    let request = world.sql_request(txn.selector(), "SELECT A, REPEAT('x', 400000) FROM T");
    let resume_token = messages(&world, request.clone()).await.remove(0).resume_token;
    let request = ExecuteSqlRequest { resume_token, ..request };
    assert_eq!(strings(&messages(&world, request.clone()).await)[0], "3");
    for change in ["DELETE T WHERE A = 1", "DELETE T WHERE TRUE"] {
        txn.sql(change).await.unwrap();
        let resumed = world.spanner().execute_streaming_sql(request.clone()).await;
        refused(resumed, Code::FailedPrecondition, "cannot be resumed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_makes_no_more_rows_than_its_client_takes() {
    let world = World::new(SCHEMA).await;
    let endless = "SELECT REPEAT('x', 1000 + a) FROM UNNEST(GENERATE_ARRAY(1, 16000)) a,
        UNNEST(GENERATE_ARRAY(1, 16000)) b, UNNEST(GENERATE_ARRAY(1, 16000)) c";
    let request = world.sql_request(None, endless);
    let mut stream = world.spanner().execute_streaming_sql(request).await.unwrap().into_inner();
    for _ in 0..2 {
        assert!(!stream.message().await.unwrap().unwrap().resume_token.is_empty());
        // A paused clock moves on only when no task has anything to do.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_result_is_one_message_and_a_long_one_must_be_streamed() {
    let world = World::new(SCHEMA).await;
    let [only] = &messages(&world, world.sql_request(None, "SELECT A FROM T")).await[..] else {
        panic!()
    };
    assert!(only.last && only.metadata.is_some());
    let long = "SELECT REPEAT('x', 1000000) FROM UNNEST(GENERATE_ARRAY(1, 11))";
    refused(world.query_in(None, long).await, Code::FailedPrecondition, "not streamed");
}

#[tokio::test(start_paused = true)]
async fn each_query_mode_gives_its_own_parts() {
    use execute_sql_request::QueryMode::*;
    let world = World::new(SCHEMA).await;
    world.write([insert("T(A,B)", "1,1")]).await.unwrap();
    for (mode, expected) in
        [(Plan, (0, true, false)), (Profile, (1, true, true)), (WithStats, (1, false, true))]
    {
        let request = ExecuteSqlRequest {
            query_mode: mode.into(),
            ..world.sql_request(None, "SELECT * FROM T")
        };
        let result = world.spanner().execute_sql(request).await.unwrap().into_inner();
        let stats = result.stats.unwrap();
        assert_eq!(
            (result.rows.len(), stats.query_plan.is_some(), stats.query_stats.is_some()),
            expected
        );
    }
    let request = ExecuteSqlRequest {
        query_mode: Plan.into(),
        ..world.sql_request(None, "DELETE T WHERE Text = @t")
    };
    let metadata =
        world.spanner().execute_sql(request).await.unwrap().into_inner().metadata.unwrap();
    assert_eq!(
        metadata.undeclared_parameters.unwrap().fields[0].r#type.as_ref().unwrap().code(),
        TypeCode::String
    );
    refused(world.query_in(None, "DELETE T WHERE TRUE").await, Code::InvalidArgument, "read-write");
}

#[tokio::test(start_paused = true)]
async fn partitions_are_redeemed_elsewhere_at_their_own_timestamp() {
    let world = World::new(SCHEMA).await;
    world.write([insert("T(A,B)", "1,1;2,1;3,2")]).await.unwrap();
    let (txn, sql) =
        (world.begin_with(read_only(Strong(true))).await, "SELECT A FROM T WHERE B = 1");
    let divide = async |selector, sql: &str| {
        let transaction = Some(TransactionSelector { selector });
        let request = PartitionQueryRequest {
            session: world.session.clone(),
            transaction,
            sql: sql.into(),
            ..Default::default()
        };
        world
            .spanner()
            .partition_query(request)
            .await
            .map(|response| response.into_inner().partitions)
    };
    let partitions = divide(txn.selector(), sql).await.unwrap();
    world.write([delete("T", all())]).await.unwrap();
    let mut found = Vec::new();
    for Partition { partition_token } in partitions {
        let request =
            ExecuteSqlRequest { partition_token, ..world.sql_request(txn.selector(), sql) };
        found.extend(strings(&messages(&world.elsewhere(), request.clone()).await));
        let other = ExecuteSqlRequest { sql: "SELECT B FROM T".into(), ..request };
        refused(world.spanner().execute_sql(other).await, Code::InvalidArgument, "another");
    }
    assert_eq!(found, ["1", "2"]);
    refused(
        divide(txn.selector(), "SELECT COUNT(*) FROM T").await,
        Code::InvalidArgument,
        "partitionable",
    );
    refused(divide(None, sql).await, Code::InvalidArgument, "single-use");
}
