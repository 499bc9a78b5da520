//! Whatever a client sends, it gets an answer, and the pod goes on.

use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use prost::Message;
use toji_env::Env;
use toji_proto::google::spanner::admin::database::v1::{
    ListDatabaseOperationsRequest, UpdateDatabaseDdlRequest,
};
use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound;
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use tonic::Status;
use tower::ServiceExt;

use crate::world::*;

const SCHEMA: &str = "CREATE TABLE T (Id INT64, S STRING(MAX), D DATE, N NUMERIC) PRIMARY KEY(Id);
    CREATE INDEX ByS ON T(S DESC); CREATE TABLE Wide (Id INT64, S STRING(MAX)) PRIMARY KEY(Id)";
const SPANNER: &str = "/google.spanner.v1.Spanner";
const ADMIN: &str = "/google.spanner.admin.database.v1.DatabaseAdmin";

impl World {
    /// Sends these bytes as a request's whole body, and gives the status in the answer's headers.
    pub async fn send_raw(&self, path: &str, body: Vec<u8>) -> Answer<()> {
        let request = Request::post(path).header("content-type", "application/grpc");
        let request = request.body(Body::from(body)).unwrap();
        let (head, body) = self.routes.clone().oneshot(request).await.unwrap().into_parts();
        axum::body::to_bytes(Body::new(body), usize::MAX).await.unwrap();
        Status::from_header_map(&head.headers).map_or(Ok(()), Err)
    }
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// Changes a few bytes, often to those that make numbers extreme.
fn garble(dice: &Env, mut bytes: Vec<u8>) -> Vec<u8> {
    let below = |bound: usize| dice.random() as usize % bound;
    for _ in 0..=below(2) {
        let at = below(bytes.len());
        match below(8) {
            0 => bytes.insert(at, below(256) as u8),
            1 => drop(bytes.splice(at..=at, [[0xff; 9].as_slice(), &[1]].concat())),
            2 => bytes[at] = [0, 0x7f, 0x80, 0xff][below(4)],
            3 | 4 => bytes[at] = bytes[below(bytes.len())],
            _ => bytes[at] ^= 1 << below(7),
        }
    }
    bytes
}

/// One of each kind, with no session, since one that is garbled stops the call at once.
async fn requests(world: &World, dice: &Env) -> Vec<(String, Vec<u8>)> {
    let blank = World { session: String::new(), ..world.clone() };
    let txn = world.begin().await;
    let past = TimestampBound::ExactStaleness(prost_types::Duration { seconds: 0, nanos: 1 });
    let stale = Some(Selector::SingleUse(read_only(past)));
    let sql = [
        "SELECT S, COUNT(*) c FROM T@{FORCE_INDEX=ByS} WHERE S LIKE 'a%' GROUP BY 1 LIMIT 3 OFFSET 1",
        "SELECT DATE_ADD(D, INTERVAL 9 YEAR), ROUND(N * 1e9, -2), SUBSTR(S, -1, 2), [1, 2][OFFSET(1)] FROM T",
        "SELECT FORMAT('%5.2f %t', 1.5, b'\\x01'), JSON_VALUE(JSON '{\"a\":[1]}', '$.a[0]'), 1 << 62",
        "UPDATE T SET N = N + 1, S = CONCAT(S, 'b') WHERE Id IN (SELECT x FROM UNNEST([1, 2]) x)",
    ][dice.random() as usize % 4];
    let rows = [upsert("T(Id,S,D,N)", "1,a,2020-02-29,1.5"), delete("T", range("5", "9"))];
    let commit = |transaction| blank.commit_request(transaction, rows.to_vec()).encode_to_vec();
    let read = ReadRequest {
        transaction: Some(TransactionSelector { selector: stale.clone() }),
        limit: 2,
        ..blank.read_request("T@ByS", "Id,S", range("z", "a"))
    };
    let begin = BeginTransactionRequest { options: Some(read_write()), ..Default::default() };
    let rollback = RollbackRequest { transaction_id: txn.id.clone(), ..Default::default() };
    [
        ("ExecuteSql", blank.sql_request(txn.selector(), sql).encode_to_vec()),
        ("ExecuteStreamingSql", blank.sql_request(stale, sql).encode_to_vec()),
        ("StreamingRead", read.encode_to_vec()),
        ("BeginTransaction", begin.encode_to_vec()),
        ("Commit", commit(commit_request::Transaction::TransactionId(txn.id.clone()))),
        ("Rollback", rollback.encode_to_vec()),
        ("Commit", commit(commit_request::Transaction::SingleUseTransaction(read_write()))),
    ]
    .map(|(method, message)| (format!("{SPANNER}/{method}"), message))
    .into()
}

#[tokio::test(start_paused = true)]
async fn garbled_requests_get_answers() {
    let (world, dice) = (World::new(SCHEMA).await, Env::simulated(1, Default::default()));
    // Every request of both services has its session or its database in the same field.
    let named = |name: &str| GetSessionRequest { name: name.into() }.encode_to_vec();
    let mut codes = std::collections::BTreeSet::new();
    for round in 0..400 {
        let ddl =
            format!("CREATE TABLE U{round} (A INT64 DEFAULT (1), B STRING(9)) PRIMARY KEY(A DESC)");
        let ddl = UpdateDatabaseDdlRequest { statements: vec![ddl], ..Default::default() };
        let filter = "(done:true AND name:a) OR NOT error:*".into();
        let list = ListDatabaseOperationsRequest { filter, page_size: 1, ..Default::default() };
        let admin = [
            ("UpdateDatabaseDdl", ddl.encode_to_vec(), DATABASE),
            ("ListDatabaseOperations", list.encode_to_vec(), INSTANCE),
        ]
        .map(|(method, message, name)| (format!("{ADMIN}/{method}"), message, name));
        let calls = requests(&world, &dice).await.into_iter();
        let calls = calls.map(|(path, message)| (path, message, &*world.session));
        for (path, message, name) in calls.chain(admin.into_iter().filter(|_| round % 4 == 0)) {
            let body = framed(&[named(name), garble(&dice, message)].concat());
            // A timestamp in the future is waited for.
            let answer = tokio::time::timeout(Duration::from_secs(1), world.send_raw(&path, body));
            if let Ok(Err(status)) = answer.await {
                let is_unreadable = status.message().contains("failed to decode");
                assert!(status.code() != Code::Internal || is_unreadable, "{path}: {status}");
                codes.insert(status.code() as i32);
            }
        }
    }
    assert!(codes.len() >= 5, "the garbling reached only {codes:?}");
    world.dml("INSERT OR UPDATE T (Id, S) VALUES (77, 'well')").await.unwrap();
    assert_eq!(world.query("SELECT S FROM T WHERE Id = 77").await, "well");
}

#[tokio::test(start_paused = true)]
async fn a_forged_token_never_gives_rows_from_the_wrong_place() {
    let (world, dice) = (World::new(SCHEMA).await, Env::simulated(2, Default::default()));
    let wide = rows(0..3, |id| format!("{id},{}", "x".repeat(600_000)));
    world.write([insert("Wide(Id,S)", &wide)]).await.unwrap();
    let stream = async |resume_token| {
        let request = ReadRequest { resume_token, ..world.read_request("Wide", "Id,S", all()) };
        world.spanner().streaming_read(request).await?.into_inner().message().await
    };
    let token = stream(Vec::new()).await.unwrap().unwrap().resume_token;
    let mut refusals = 0;
    for _ in 0..100 {
        let forged = stream(garble(&dice, token.clone()));
        match tokio::time::timeout(Duration::from_secs(1), forged).await {
            Ok(Ok(message)) => assert_eq!(value_text(&message.unwrap().values[0]), "1"),
            Ok(Err(_)) => refusals += 1,
            Err(_) => {}
        }
    }
    assert!(refusals > 30, "{refusals}");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_no_message_is_refused() {
    let (world, path) = (World::new(SCHEMA).await, format!("{SPANNER}/Commit"));
    for body in [vec![], vec![0, 0], vec![0, 0, 0, 0, 9, 1]] {
        refused(world.send_raw(&path, body).await, Code::InvalidArgument, "ends before");
    }
    let endless = vec![0, 0xff, 0xff, 0xff, 0xff];
    refused(world.send_raw(&path, endless).await, Code::FailedPrecondition, "more memory");
    // Two megabytes of empty mutations would decode to a hundred times that.
    let small = World::with_memory(SCHEMA, 64 << 20).await;
    let empties = framed(&[0x22, 0].repeat(1 << 20));
    refused(small.send_raw(&path, empties).await, Code::FailedPrecondition, "once decoded");
}
