use std::time::Duration;

use bytes::Bytes;
use toji_database::{Operation, OperationKind};
use toji_encoding::Span;
use toji_proto::google::longrunning::CancelOperationRequest;
use toji_proto::google::spanner::admin::database::v1::{
    GetDatabaseDdlRequest, GetDatabaseRequest, UpdateDatabaseDdlMetadata,
};
use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound;
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use tokio::time::sleep;

use crate::world::*;

async fn filled(count: usize) -> World {
    let world = World::new(
        "CREATE TABLE T (Id INT64, V INT64, Name STRING(9)) PRIMARY KEY(Id);
         CREATE TABLE Other (Id INT64) PRIMARY KEY(Id)",
    )
    .await;
    world
        .write([insert("T(Id,V,Name)", &rows(0..count, |id| format!("{id},{id},name")))])
        .await
        .unwrap();
    world
}

async fn schema(world: &World) -> Vec<String> {
    let request = GetDatabaseDdlRequest { database: DATABASE.into() };
    world.admin().get_database_ddl(request).await.unwrap().into_inner().statements
}

async fn stored_keys(world: &World) -> usize {
    sleep(Duration::from_secs(2)).await;
    keys_stored(world).await.len()
}

/// Of every table and index, whether the schema has it or not.
pub async fn keys_stored(world: &World) -> Vec<Bytes> {
    let (id, client) =
        (world.databases.database_info(DATABASE).await.unwrap().id, world.databases.client());
    let mut read = toji_txn::Read {
        tags: (1..100).collect(),
        ..toji_txn::Read::new([Span::Range(id.range())])
    };
    let (now, mut keys) = (world.databases.now().await.unwrap(), Vec::new());
    while !read.is_done() {
        keys.extend(client.read(now, &mut read).await.unwrap().into_iter().map(|row| row.key));
    }
    keys
}

/// A table of many pages, though of few rows.
async fn wide() -> World {
    let world =
        World::new("CREATE TABLE T (Id INT64, V INT64, Pad STRING(MAX)) PRIMARY KEY(Id)").await;
    let fill = "INSERT T (Id, V, Pad) SELECT n, -n, REPEAT('x', 16000) FROM UNNEST(GENERATE_ARRAY(1, 1200)) n";
    world.dml(fill).await.unwrap();
    world
}

/// Runs a statement with so little memory that it takes many steps. `watch` sees each percentage
/// that it reports, and says whether to cancel it.
async fn watched(
    world: &World,
    id: &str,
    statement: &str,
    mut watch: impl FnMut(u8) -> bool,
) -> toji_database::Result<()> {
    let (databases, statements) = (world.databases.sibling(64 << 10), [statement.to_owned()]);
    let name = format!("{DATABASE}/operations/{id}");
    let follow = async {
        loop {
            tokio::task::yield_now().await;
            match databases.operation(&name).await {
                Ok(Operation { outcome: Some(outcome), .. }) => return outcome,
                Ok(Operation { kind: OperationKind::UpdateDdl(progress), .. })
                    if watch(progress.percent) =>
                {
                    databases.cancel_operation(&name).await.unwrap();
                }
                _ => {}
            }
        }
    };
    let (started, outcome) =
        tokio::join!(databases.update_ddl(DATABASE, Some(id), &statements, &[]), follow);
    started.and(outcome)
}

/// A transaction that holds up the backfill of a small table at this row until it ends.
async fn hold(world: &World, id: usize) -> Txn {
    let txn = world.begin().await;
    txn.sql(&format!("SELECT V FROM T WHERE Id = {id} FOR UPDATE")).await.unwrap();
    txn
}

#[tokio::test(start_paused = true)]
async fn an_index_built_under_writes_agrees_with_its_table() {
    let world = filled(2000).await;
    let other = world.elsewhere();
    let build = async {
        world.ddl("CREATE UNIQUE INDEX ByV ON T(V) STORING (Name)").await.unwrap();
        world
            .ddl("ALTER TABLE T ADD COLUMN Neg INT64 AS (-V) STORED; CREATE INDEX ByNeg ON T(Neg)")
            .await
            .unwrap();
    };
    let traffic = async {
        for n in 0..i32::MAX {
            let id = n * 331 % 2200;
            let mutation = match n % 4 {
                0 => delete("T", keys(&id.to_string())),
                1 => upsert("T(Id,V,Name)", &format!("{id},{id},renamed")),
                _ => upsert("T(Id,V)", &format!("{id},{}", 10_000 + n)),
            };
            other.write([mutation]).await.unwrap();
        }
    };
    tokio::select! { () = build => {}, () = traffic => {} }
    assert_ne!(world.query("SELECT COUNT(*) FROM T WHERE V >= 10000").await, "0");
    let table = |sql: &'static str| async {
        world.query(&sql.replace(" T ", " T@{FORCE_INDEX=_BASE_TABLE} ")).await
    };
    assert_eq!(
        world.read("T@ByV", "V,Id,Name", all()).await.unwrap(),
        table("SELECT V, Id, Name FROM T ORDER BY V").await
    );
    assert_eq!(
        world.read("T@ByNeg", "Neg,Id", all()).await.unwrap(),
        table("SELECT -V, Id FROM T ORDER BY -V").await
    );
}

#[tokio::test(start_paused = true)]
async fn deleting_one_of_two_clashing_rows_spares_the_entry_of_the_other() {
    let world = filled(100).await;
    let holder = hold(&world, 70).await;
    let operation = world.start_ddl("CREATE UNIQUE INDEX ByV ON T(V)").await.unwrap();
    // Row 1 has no entry yet, so nothing stops this one.
    world.write([insert("T(Id,V)", "1400,1")]).await.unwrap();
    assert!(!operation.done);
    refused(world.read("T@ByV", "Id", all()).await, Code::NotFound, "Index not found");
    refused(world.write([insert("T(Id,V)", "2000,1")]).await, Code::AlreadyExists, "ByV");
    world.write([delete("T", keys("1"))]).await.unwrap();
    refused(world.write([insert("T(Id,V)", "2000,1")]).await, Code::AlreadyExists, "ByV");
    holder.rollback().await.unwrap();
    world.finish(operation).await.unwrap();
    assert_eq!(world.read("T@ByV", "Id", keys("1")).await.unwrap(), "1400");
}

#[tokio::test(start_paused = true)]
async fn a_delete_from_before_a_unique_index_was_filled_cannot_commit_after() {
    let world = wide().await;
    // The clash keeps the build from ending until the transaction has.
    world.write([update("T(Id,V)", "1200,-1")]).await.unwrap();
    let delete = async {
        let indexes = "SELECT 1 FROM INFORMATION_SCHEMA.INDEXES WHERE INDEX_NAME = 'ByV'";
        while world.query(indexes).await.is_empty() {
            sleep(Duration::from_millis(1)).await;
        }
        let early = world.begin().await;
        early.sql("DELETE T WHERE Id = 2").await.unwrap();
        sleep(Duration::from_secs(1)).await;
        early.commit([]).await
    };
    let (built, deleted) = tokio::join!(world.ddl("CREATE UNIQUE INDEX ByV ON T(V)"), delete);
    // It saw no entry to delete, and the one that it left would hide the clash from the count.
    refused(deleted, Code::Aborted, "schema");
    refused(built, Code::FailedPrecondition, "Unique index violation");
}

#[tokio::test(start_paused = true)]
async fn a_change_that_the_rows_refuse_leaves_nothing_behind() {
    let world = filled(700).await;
    world.write([update("T(Id,V,Name)", "699,1,NULL")]).await.unwrap();
    let before = schema(&world).await;
    for (ddl, code, words) in [
        ("CREATE UNIQUE INDEX ByV ON T(V)", Code::FailedPrecondition, "ByV"),
        ("ALTER TABLE T ALTER COLUMN Name STRING(9) NOT NULL", Code::FailedPrecondition, "NULL"),
        ("ALTER TABLE T ALTER COLUMN Name STRING(3)", Code::FailedPrecondition, "T.Name"),
        ("ALTER TABLE T ADD CONSTRAINT Same CHECK (Id = V)", Code::OutOfRange, "Same"),
        (
            "ALTER TABLE T ADD CONSTRAINT Fk FOREIGN KEY (V) REFERENCES Other (Id)",
            Code::FailedPrecondition,
            "Fk",
        ),
        ("ALTER TABLE T ADD COLUMN Q FLOAT64 AS (1 / (Id - 600)) STORED", Code::OutOfRange, "zero"),
    ] {
        refused(world.ddl(ddl).await, code, words);
        assert_eq!(
            (schema(&world).await, stored_keys(&world).await),
            (before.clone(), 700),
            "{ddl}"
        );
    }
    world.write([insert("T(Id,V,Name)", "900,1,NULL")]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn statements_before_a_failure_stay_and_an_impossible_batch_is_refused_whole() {
    let world = filled(3).await;
    let before = schema(&world).await;
    refused(world.start_ddl("DROP TABLE Other; DROP TABLE Other").await, Code::NotFound, "Other");
    assert_eq!(schema(&world).await, before);
    let script = "ALTER TABLE T ADD COLUMN D INT64 DEFAULT (4); CREATE UNIQUE INDEX ByD ON T(D); DROP TABLE Other";
    let operation = world.start_ddl(script).await.unwrap();
    let metadata: UpdateDatabaseDdlMetadata = operation.metadata.clone().unwrap().to_msg().unwrap();
    refused(world.finish(operation).await, Code::FailedPrecondition, "ByD");
    assert_eq!((metadata.commit_timestamps.len(), metadata.actions.len()), (1, 3));
    assert_eq!(world.query("SELECT SUM(D), (SELECT COUNT(*) FROM Other) FROM T").await, "12,0");
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_change_is_undone_and_the_next_in_the_queue_goes_on() {
    let world = filled(100).await;
    let holder = hold(&world, 70).await;
    let first = world.start_ddl("CREATE INDEX ByV ON T(V)").await.unwrap();
    let request = CancelOperationRequest { name: first.name.clone() };
    let (mut operations, next) = (world.operations(), world.start_ddl("DROP TABLE Other"));
    let release = async {
        sleep(Duration::from_secs(1)).await;
        holder.rollback().await.unwrap();
    };
    let (next, cancelled, ()) = tokio::join!(next, operations.cancel_operation(request), release);
    cancelled.unwrap();
    refused(world.finish(first).await, Code::Cancelled, "");
    world.finish(next.unwrap()).await.unwrap();
    assert_eq!((schema(&world).await.len(), stored_keys(&world).await), (1, 100));
}

#[tokio::test(start_paused = true)]
async fn work_on_rows_reports_its_progress() {
    let (wide, long) = (wide().await, filled(12_000).await);
    for (world, id, statement) in [
        (&wide, "index", "CREATE UNIQUE INDEX ByV ON T(V)"),
        (&long, "check", "ALTER TABLE T ADD CONSTRAINT Same CHECK (V = Id)"),
    ] {
        let mut seen = Vec::new();
        let note = |percent| {
            seen.push(percent);
            false
        };
        watched(world, id, statement, note).await.unwrap();
        assert!(seen.is_sorted() && seen.iter().any(|own| (10..90).contains(own)), "{seen:?}");
    }
    assert_eq!(wide.query("SELECT COUNT(*), SUM(V + Id) FROM T@{FORCE_INDEX=ByV}").await, "1200,0");
}

#[tokio::test(start_paused = true)]
async fn an_index_that_is_partly_filled_leaves_nothing_behind() {
    let world = wide().await;
    for (id, statement) in [
        ("global", "CREATE UNIQUE INDEX ByV ON T(V)"),
        ("interleaved", "CREATE UNIQUE INDEX Near ON T(Id, V), INTERLEAVE IN T"),
    ] {
        let error = watched(&world, id, statement, |percent| percent > 0).await.unwrap_err();
        assert_eq!((error.code, stored_keys(&world).await), (toji_database::Code::Cancelled, 1200));
    }
    // These two rows are far apart, so they clash only once both are stored.
    world.write([update("T(Id,V)", "1200,-1")]).await.unwrap();
    let error = watched(&world, "clash", "CREATE UNIQUE INDEX ByV ON T(V)", |_| false).await;
    let error = error.unwrap_err();
    assert!(error.message.contains("ByV at index key [-1]"), "{error}");
    assert_eq!((schema(&world).await.len(), stored_keys(&world).await), (1, 1200));
}

#[tokio::test(start_paused = true)]
async fn an_index_in_another_table_outlives_that_tables_rows() {
    let world = filled(3).await;
    world.ddl("CREATE INDEX Guest ON T(V), INTERLEAVE IN Other").await.unwrap();
    world
        .write([insert("Other(Id)", &rows(0..1500, |id| (id as i64 - 1400).to_string()))])
        .await
        .unwrap();
    world.write([delete("Other", all())]).await.unwrap();
    assert_eq!(world.read("T@Guest", "Id", all()).await.unwrap(), "0;1;2");
}

#[tokio::test(start_paused = true)]
async fn versions_are_kept_for_the_retention_period() {
    let world = filled(1).await;
    let set =
        |period| format!("ALTER DATABASE db SET OPTIONS (version_retention_period = {period})");
    refused(world.ddl(&set("'8d'")).await, Code::InvalidArgument, "version_retention_period");
    world.ddl(&set("'7d'")).await.unwrap();
    let before = world.write([update("T(Id,V)", "0,1")]).await.unwrap().commit_timestamp.unwrap();
    world.write([update("T(Id,V)", "0,2")]).await.unwrap();
    sleep(Duration::from_secs(75 * 60)).await;
    let then = || Some(Selector::SingleUse(read_only(TimestampBound::ReadTimestamp(before))));
    let described = async || {
        let request = GetDatabaseRequest { name: DATABASE.into() };
        let database = world.admin().get_database(request).await.unwrap().into_inner();
        let is_kept = database.earliest_version_time.unwrap().seconds <= before.seconds;
        (database.version_retention_period, is_kept)
    };
    assert_eq!(world.query_in(then(), "SELECT V FROM T").await.unwrap(), "1");
    assert_eq!(described().await, ("7d".into(), true));

    world.ddl(&set("NULL")).await.unwrap();
    refused(world.query_in(then(), "SELECT V FROM T").await, Code::FailedPrecondition, "staleness");
    assert_eq!(described().await, ("1h".into(), false));
    world.ddl(&set("'2d'")).await.unwrap();
    assert_eq!(described().await, ("2d".into(), false));
}

#[tokio::test(start_paused = true)]
async fn dropping_erases_rows_and_entries_wherever_they_are() {
    let world = filled(600).await;
    let create = "CREATE TABLE C (Id INT64, N INT64) PRIMARY KEY(Id, N), INTERLEAVE IN PARENT T;
        CREATE INDEX Near ON C(Id, N DESC), INTERLEAVE IN T; CREATE INDEX Far ON C(N)";
    world.ddl(create).await.unwrap();
    world.write([insert("C(Id,N)", &rows(0..600, |id| format!("{id},1")))]).await.unwrap();
    assert_eq!(stored_keys(&world).await, 2400);
    world.ddl("DROP INDEX Near; DROP INDEX Far; DROP TABLE C").await.unwrap();
    assert_eq!(stored_keys(&world).await, 600);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_is_aborted_only_by_a_change_to_its_own_tables() {
    let world = filled(3).await;
    let other = world.elsewhere();
    let txn = world.begin().await;
    txn.sql("INSERT T (Id, V) VALUES (10, 10)").await.unwrap();
    other.ddl("CREATE TABLE Fresh (Id INT64) PRIMARY KEY(Id)").await.unwrap();
    txn.sql("INSERT Fresh (Id) VALUES (1)").await.unwrap();
    other.ddl("DROP TABLE Other").await.unwrap();
    txn.commit([]).await.unwrap();

    let txn = world.begin().await;
    other.ddl("CREATE INDEX ByV ON T(V)").await.unwrap();
    refused(txn.commit([insert("T(Id,V)", "11,11")]).await, Code::Aborted, "schema");
    other.ddl("CREATE INDEX ByName ON T(Name)").await.unwrap();
    world.write([insert("T(Id,Name)", "12,new")]).await.unwrap();
    assert_eq!(world.read("T@ByName", "Id", keys("new")).await.unwrap(), "12");
}

#[tokio::test(start_paused = true)]
async fn a_row_deletion_policy_deletes_old_rows_with_their_children() {
    let world = World::new(
        "CREATE TABLE T (Id INT64, Made TIMESTAMP) PRIMARY KEY(Id), ROW DELETION POLICY (OLDER_THAN(Made, INTERVAL 2 DAY));
         CREATE TABLE C (Id INT64, N INT64) PRIMARY KEY(Id, N), INTERLEAVE IN PARENT T ON DELETE CASCADE",
    )
    .await;
    let fill =
        "INSERT T (Id, Made) SELECT Hours, TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL Hours HOUR)
        FROM UNNEST([NULL, -72, 47, 49]) Hours; INSERT C (Id, N) SELECT Id, 1 FROM T";
    world.dml(fill).await.unwrap();
    sleep(Duration::from_secs(70)).await;
    assert_eq!(world.query("SELECT Id FROM C").await, "NULL;-72;47");
}
