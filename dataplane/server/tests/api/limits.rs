//! Each limit works to the full, and is refused one step further.

use toji_database::limits::{self, *};
use toji_proto::google::spanner::admin::database::v1::{
    AddSplitPointsRequest, CreateDatabaseRequest, SplitPoints, split_points,
};

use crate::world::*;

const MIB: usize = 1 << 20;
const SCHEMA: &str = "CREATE TABLE T (Id INT64, Text STRING(MAX), Data BYTES(MAX)) PRIMARY KEY(Id);
    CREATE TABLE K (Name STRING(MAX)) PRIMARY KEY(Name)";

/// `attempt` is given the amount to use, which for a size may be up to `slack` from the limit.
async fn both_sides(limit: Limit, slack: usize, attempt: impl AsyncFn(usize) -> Answer<()>) {
    let status = attempt(limit.most + slack + 1).await.expect_err(limit.what);
    let is_named = status.message().contains(&limit.most.to_string()) || limit == NAME_CHARACTERS;
    assert!(status.code() as i32 == limit.code as i32 && is_named, "{limit:?}: {status:.300?}");
    attempt(limit.most - slack).await.unwrap_or_else(|status| panic!("{limit:?}: {status:.300?}"));
}

fn list(count: usize, between: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(between)
}

fn nest(depth: usize, before: &str, inner: &str, after: &str) -> String {
    format!("{}{inner}{}", before.repeat(depth), after.repeat(depth))
}

/// So many bytes, in base64.
fn zeros(bytes: usize) -> String {
    "AAAA".repeat(bytes / 3) + ["", "AA==", "AAA="][bytes % 3]
}

async fn streamed_bytes(world: &World, sql: &str) -> Answer<usize> {
    let mut stream = world.spanner().execute_streaming_sql(world.sql_request(None, sql)).await?;
    let mut bytes = 0;
    while let Some(message) = stream.get_mut().message().await? {
        bytes += message.values.iter().map(|value| value_text(value).len()).sum::<usize>();
    }
    Ok(bytes)
}

#[tokio::test(start_paused = true)]
async fn writes() {
    let world = World::new(SCHEMA).await;
    let write = async |target, rows: &str| world.write([insert(target, rows)]).await.map(drop);
    both_sides(MUTATIONS, 0, async |n| write("T(Id)", &rows(0..n, |id| id.to_string())).await)
        .await;
    both_sides(KEY_BYTES, 0, async |n| write("K(Name)", &"k".repeat(n)).await).await;
    both_sides(CELL_BYTES, 0, async |n| write("T(Id,Data)", &format!("-1,{}", zeros(n))).await)
        .await;
    let text = async |n| write("T(Id,Text)", &format!("-2,{}", "綴".repeat(n))).await;
    both_sides(STRING_CHARACTERS, 0, text).await;
    let sizes = "SELECT COUNT(*), MAX(LENGTH(Data)), MAX(LENGTH(Text)) FROM T";
    assert_eq!(world.query(sizes).await, "80002,10485760,2621440");
}

#[tokio::test(start_paused = true)]
async fn the_largest_commit_and_the_largest_row() {
    let world = World::with_memory(SCHEMA, 2 << 30).await;
    both_sides(COMMIT_BYTES, 4096, async |bytes| {
        let row = |id| insert("T(Id,Text)", &format!("{id},{}", "x".repeat(bytes / 50)));
        world.write((0..50).map(row).collect::<Vec<_>>()).await.map(drop)
    })
    .await;
    both_sides(RESULT_ROW_BYTES, 4096, async |bytes| {
        let cells = list(50, ", ", |_| format!("SUBSTR(Twice, 1, {})", bytes / 50));
        let sql = format!("SELECT {cells} FROM (SELECT Text || Text AS Twice FROM T WHERE Id = 7)");
        streamed_bytes(&world, &sql).await.map(|got| assert_eq!(got, bytes / 50 * 50))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_too_small_says_so() {
    let world = World::with_memory(SCHEMA, 64 << 20).await;
    let commit =
        |mib| insert("T(Id,Text)", &rows(0..mib, |id| format!("{id},{}", "x".repeat(MIB))));
    // The second is refused from its length alone, before it has been received.
    for mib in [6, 21] {
        refused(world.write([commit(mib)]).await, Code::FailedPrecondition, "only 4 MiB");
    }
    world.write([commit(4)]).await.unwrap();
    let long = "x".repeat(21 * MIB);
    refused(world.query_in(None, &long).await, Code::InvalidArgument, "10485760");
    refused(world.start_ddl(&long).await, Code::InvalidArgument, "10485760");
    let mut compressing = world.spanner().send_compressed(tonic::codec::CompressionEncoding::Gzip);
    compressing.execute_sql(world.sql_request(None, "SELECT 1")).await.unwrap();
    let request = world.sql_request(None, &long);
    refused(compressing.execute_sql(request).await, Code::InvalidArgument, "10485760");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_has_grown_takes_larger_commits_on_its_old_routes() {
    let world = World::with_memory(SCHEMA, 64 << 20).await;
    let commit = insert("T(Id,Text)", &rows(0..21, |id| format!("{id},{}", "x".repeat(MIB))));
    world.databases.set_memory(200 << 20);
    world.write([commit]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn requests_and_results() {
    let world = World::new(SCHEMA).await;
    both_sides(REQUEST_BYTES, 200, async |bytes| {
        let mut request = world.sql_request(None, "SELECT @s = ''");
        request.params.get_or_insert_default().fields.insert("s".into(), "x".repeat(bytes).into());
        world.spanner().execute_sql(request).await.map(drop)
    })
    .await;
    both_sides(UNARY_RESULT_BYTES, 400, async |bytes| {
        let sql = format!("SELECT REPEAT('x', {}) FROM UNNEST(GENERATE_ARRAY(1, 20))", bytes / 20);
        world.query_in(None, &sql).await.map(drop)
    })
    .await;
    both_sides(LABELS, 0, async |count| {
        let labels = (0..count).map(|n| (format!("k{n}"), "v".into())).collect();
        let session = Some(Session { labels, ..Default::default() });
        let request = CreateSessionRequest { database: DATABASE.into(), session };
        world.spanner().create_session(request).await.map(drop)
    })
    .await;
    both_sides(SPLIT_POINTS, 0, async |count| {
        let key = |n: usize| split_points::Key { key_parts: keys(&n.to_string()).keys.pop() };
        let keys = (0..count).map(key).collect();
        let request = AddSplitPointsRequest {
            database: DATABASE.into(),
            split_points: vec![SplitPoints { table: "T".into(), keys, ..Default::default() }],
            ..Default::default()
        };
        world.admin().add_split_points(request).await.map(drop)
    })
    .await;
}

/// Limits, each with the way to write SQL that uses so much of it.
type Cases<const N: usize> = [(Limit, fn(usize) -> String); N];

fn statements() -> Cases<13> {
    [
        (STATEMENT_CHARACTERS, |n| format!("SELECT '{}' = ''", "é".repeat(n - 14))),
        (PARAMETERS, |n| format!("SELECT ARRAY_LENGTH([{}])", list(n, ",", |n| format!("@p{n}")))),
        (FUNCTION_CALLS, |n| format!("SELECT {} FROM T", list(n, ",", |_| "ABS(Id)".into()))),
        (JOINS, |n| {
            format!("SELECT 1 FROM T {}", list(n, " ", |n| format!("JOIN T t{n} USING (Id)")))
        }),
        (SET_OPERATIONS, |n| list(n + 1, " UNION ALL ", |_| "SELECT Id FROM T".into())),
        (IN_VALUES, |n| {
            format!("SELECT 1 FROM T WHERE Id IN ({})", list(n, ",", |n| n.to_string()))
        }),
        (GROUP_BY_COLUMNS, |n| {
            format!("SELECT 1 FROM T GROUP BY {}", list(n, ",", |n| format!("Id + {n}")))
        }),
        (SELECT_COLUMNS, |n| format!("SELECT {} FROM T", list(n, ",", |_| "Id".into()))),
        (STRUCT_FIELDS, |n| format!("SELECT [STRUCT({})] FROM T", list(n, ",", |_| "Id".into()))),
        (NESTED_CALLS, |n| format!("SELECT {} FROM T", nest(n, "ABS(", "Id", ")"))),
        (NESTED_SUBQUERIES, |n| format!("SELECT {} FROM T", nest(n, "(SELECT ", "Id", ")"))),
        (NESTED_SELECTS, |n| format!("SELECT Id FROM {}", nest(n, "(SELECT Id FROM ", "T", ")"))),
        // The query and its column are the first two levels.
        (NESTING, |n| format!("SELECT {} FROM T", nest(n - 2, "(", "Id", ")"))),
    ]
}

#[tokio::test(start_paused = true)]
async fn queries() {
    let world = World::new(SCHEMA).await;
    world.write([insert("T(Id)", "1")]).await.unwrap();
    for (limit, sql) in statements() {
        both_sides(limit, 0, async |n| {
            let mut request = world.sql_request(None, &sql(n));
            let given = (0..n).filter(|_| limit == PARAMETERS);
            let fields = given.map(|n| (format!("p{n}"), "1".into())).collect();
            request.params = Some(prost_types::Struct { fields });
            world
                .spanner()
                .execute_sql(request)
                .await
                .map(|got| assert!(!got.get_ref().rows.is_empty()))
        })
        .await;
    }
}

fn table(name: &str, columns: usize, key: usize) -> String {
    let (columns, key) =
        (list(columns, ",", |n| format!("C{n} INT64")), list(key, ",", |n| format!("C{n}")));
    format!("CREATE TABLE {name} ({columns}) PRIMARY KEY({key})")
}

fn view(n: usize, source: &str) -> String {
    format!("CREATE VIEW V{n} SQL SECURITY INVOKER AS SELECT s.C0 FROM {source} s")
}

/// So many indexes, with a new table for `each` so many.
fn indexes(count: usize, each: usize) -> String {
    list(count, ";", |n| {
        let name = format!("T{}", n / each);
        let table = if n % each == 0 { table(&name, 2, 1) + ";" } else { String::new() };
        format!("{table}CREATE INDEX I{n} ON {name}(C1)")
    })
}

const SMALL_SCHEMAS: Cases<6> = [
    (COLUMNS, |n| table("T", n, 1)),
    (KEY_COLUMNS, |n| table("T", n, n)),
    (NAME_CHARACTERS, |n| table(&"T".repeat(n), 1, 1)),
    (TABLE_INDEXES, |n| indexes(n, usize::MAX)),
    (INTERLEAVING, |n| {
        let parent = |n| format!(", INTERLEAVE IN PARENT T{n}");
        let below = |n: usize| n.checked_sub(1).map(parent).unwrap_or_default();
        list(n, ";", |n| table(&format!("T{n}"), n + 1, n + 1) + &below(n))
    }),
    (NESTED_VIEWS, |n| {
        let views = list(n, ";", |n| view(n + 1, &format!("V{n}")));
        format!("{};{};{views}", table("T", 1, 1), view(0, "T"))
    }),
];

const LARGE_SCHEMAS: Cases<3> = [
    (TABLES, |n| list(n, ";", |n| table(&format!("T{n}"), 1, 1))),
    (VIEWS, |n| format!("{};{}", table("T", 1, 1), list(n, ";", |n| view(n, "T")))),
    (INDEXES, |n| indexes(n, 100)),
];

async fn try_schemas<const N: usize>(schemas: Cases<N>) {
    let world = World::new("").await;
    for (number, (limit, ddl)) in schemas.into_iter().enumerate() {
        both_sides(limit, 0, async |n| {
            let request = CreateDatabaseRequest {
                parent: INSTANCE.into(),
                create_statement: format!("CREATE DATABASE db{number}"),
                extra_statements: ddl(n).split(';').map(String::from).collect(),
                ..Default::default()
            };
            world.admin().create_database(request).await.map(drop)
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn tables_and_views() {
    try_schemas(SMALL_SCHEMAS).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "takes minutes without optimisation"]
async fn the_largest_schemas() {
    try_schemas(LARGE_SCHEMAS).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow without optimisation"]
async fn waiting_schema_changes() {
    let world = World::new(SCHEMA).await;
    world.write([insert("T(Id,Text)", "1,a")]).await.unwrap();
    // This holds up the first change's backfill, and so all that come after it.
    let holder = world.begin().await;
    holder.sql("SELECT Text FROM T WHERE Id = 1 FOR UPDATE").await.unwrap();
    // It is not idle while a stream of its own is unread.
    let long = "SELECT REPEAT('x', 1000000) FROM UNNEST([1, 2, 3, 4])";
    let request = world.sql_request(holder.selector(), long);
    let _unread = world.spanner().execute_streaming_sql(request).await.unwrap();
    for n in 0..QUEUED_CHANGES.most {
        let ddl = if n == 0 { "CREATE INDEX ByText ON T(Text)" } else { "ANALYZE" };
        assert!(!world.start_ddl(ddl).await.unwrap().done);
    }
    refused(world.start_ddl("ANALYZE").await, Code::FailedPrecondition, QUEUED_CHANGES.what);
}

#[test]
fn the_docs_show_every_limit_and_no_other() {
    let row = |limit: &Limit| {
        let amount = match limit.most {
            bytes @ MIB.. if limit.what.starts_with("bytes") => format!("{} MiB", bytes >> 20),
            bytes if limit.what.starts_with("bytes") => format!("{} KiB", bytes >> 10),
            count => count.to_string(),
        };
        format!("| {} | {amount} | {:?} |", limit.what, limit.code)
    };
    let plain = |row: &str| row.to_lowercase().replace([',', '_'], "");
    let page = include_str!("../../../../docs/limits.md").lines();
    let shown = page.filter(|line| line.starts_with('|') && line.contains('_')).map(plain);
    let coded = limits::ALL.iter().map(|limit| plain(&row(limit)));
    assert_eq!(shown.collect::<Vec<_>>(), coded.collect::<Vec<_>>());
}
