//! How plans run: parameters, reads, fragments, profiles and yielding.

use std::{
    pin::pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Waker},
};

use futures::executor::block_on;
use prost_types::value::Kind;
use toji_schema::{Code, Mutation, Schema, State, Type, Value, WriteKind};
use toji_sql::{Plan, apply_ddl, parse_create_database, split_statements};

use crate::database::Database;

/// 200 users, each with five items.
pub fn game() -> Database {
    let mut database = Database::default();
    for statement in [
        "CREATE TABLE Users (UserId INT64 NOT NULL, Name STRING(MAX), Friend INT64) PRIMARY KEY(UserId)",
        "CREATE TABLE Items (UserId INT64 NOT NULL, ItemId INT64, Note STRING(MAX))
         PRIMARY KEY(UserId, ItemId), INTERLEAVE IN PARENT Users",
        "CREATE INDEX ItemsById ON Items(ItemId)",
    ] {
        database.ddl(statement, &[]).unwrap();
    }
    let users = "INSERT Users (UserId, Name, Friend) SELECT n, FORMAT('user %d', n), 201 - n FROM UNNEST(GENERATE_ARRAY(1, 200)) n";
    database.sql(users).unwrap();
    database.sql("INSERT Items (UserId, ItemId) SELECT UserId, n FROM Users, UNNEST(GENERATE_ARRAY(1, 5)) n").unwrap();
    database
}

/// How many rows a query gives, how many it scans, and in how many reads.
fn effort(database: &Database, text: &str) -> (usize, u64, u64) {
    let (plan, mut count) = (Plan::new(&database.schema, text, &[]).unwrap(), 0);
    database.reads.store(0, Relaxed);
    let mut rows = plan.query(database, Vec::new());
    while let Some(batch) = block_on(rows.next()).unwrap() {
        count += batch.len();
    }
    (count, rows.profile().rows_scanned(), database.reads.load(Relaxed))
}

#[test]
fn plans_read_only_what_they_need_and_in_batches() {
    let database = game();
    for (text, expected) in [
        ("SELECT Name FROM Users WHERE UserId = 7", (1, 1, 1)),
        ("SELECT Name FROM Users WHERE UserId IN (7, 9, 900)", (2, 2, 1)),
        ("SELECT Name FROM Users ORDER BY UserId DESC LIMIT 3", (3, 3, 1)),
        ("SELECT EXISTS(SELECT 1 FROM Items)", (1, 1, 1)),
        ("SELECT Note FROM Items WHERE ItemId = 3", (200, 400, 2)),
        ("SELECT b.Name FROM Users a JOIN Users b ON b.UserId = a.Friend", (200, 400, 2)),
        (
            "SELECT Name, Note FROM Users JOIN Items USING (UserId) WHERE UserId <= 100",
            (500, 600, 1),
        ),
        ("SELECT ARRAY(SELECT ItemId FROM Items WHERE UserId = Friend) FROM Users", (200, 1200, 2)),
        (
            "SELECT 1 FROM Users WHERE EXISTS(SELECT 1 FROM Items WHERE UserId = Friend)",
            (200, 400, 2),
        ),
        (
            "SELECT IF(TRUE, 1, (SELECT 1 FROM Items WHERE UserId = DIV(Friend, 0))) FROM Users",
            (200, 200, 1),
        ),
        // With no key to look up, the third run remembers the rows for the rest.
        ("SELECT (SELECT COUNT(*) FROM Users WHERE Friend = u.UserId) FROM Users u", (200, 997, 3)),
        ("SELECT Name FROM Users WHERE Friend > (SELECT MAX(ItemId) FROM Items)", (195, 1200, 2)),
    ] {
        assert_eq!(effort(&database, text), expected, "{text}");
    }
}

#[test]
fn parameters_are_bound_by_their_types() {
    let mut database = game();
    let text = "SELECT Name FROM Users WHERE UserId IN UNNEST(@ids) AND Name != @Name LIMIT @most";
    let plan = Plan::new(&database.schema, text, &[("NAME".into(), Type::String)]).unwrap();
    let bind = |ids: Value| {
        let values = [("ids", ids), ("name", "user 2".into()), ("most", Value::Int64(2))];
        let fields = values.map(|(name, value)| (name.to_owned(), value.to_wire())).into();
        plan.bind(Some(&prost_types::Struct { fields }))
    };
    let (rows, _) = database.run(&plan, bind(Value::array([4i64, 2, 1, 3])).unwrap()).unwrap();
    assert_eq!(rows, [[Value::from("user 1")], [Value::from("user 3")]]);
    assert_eq!(
        bind(true.into()).unwrap_err().message,
        "Invalid value for bind parameter ids: Expected ARRAY<INT64>."
    );
    assert_eq!(plan.bind(None).unwrap_err().message, "No parameter found for binding: ids");
}

#[test]
fn dml_writes_only_the_columns_that_it_must() {
    let database = game();
    let plan =
        Plan::new(&database.schema, "UPDATE Users SET Friend = Friend + 1 WHERE UserId = 1", &[])
            .unwrap();
    let (table, rows) = (plan.tables()[0], vec![vec![Value::Int64(1), Value::Int64(201)]]);
    let expected = Mutation::Write { kind: WriteKind::Update, table, columns: vec![0, 2], rows };
    assert_eq!(block_on(plan.modify(&database, Vec::new())).unwrap().mutations, [expected]);
}

#[test]
fn long_work_yields_even_when_it_reads_and_returns_nothing() {
    let database = Database::default();
    let list = "UNNEST(GENERATE_ARRAY(1, 10000))";
    let text = format!("SELECT 1 FROM {list} a, {list} b, {list} c WHERE a + b + c < 0");
    let plan = Plan::new(&database.schema, &text, &[]).unwrap();
    let mut rows = plan.query(&database, Vec::new());
    let mut next = pin!(rows.next());
    for _ in 0..100 {
        assert!(next.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
}

#[test]
fn one_row_of_costly_expressions_yields_too() {
    let database = Database::default();
    let text = format!("SELECT [{}]", ["LENGTH(REPEAT(b'abcdefghij', 50000))"; 200].join(", "));
    let plan = Plan::new(&database.schema, &text, &[]).unwrap();
    let mut rows = plan.query(&database, Vec::new());
    let mut next = pin!(rows.next());
    for _ in 0..20 {
        assert!(next.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
}

#[test]
fn fragments_send_little_and_change_no_answer() {
    let mut database = game();
    database.sql("UPDATE Items SET Note = REPEAT('n', 100 + ItemId) WHERE TRUE").unwrap();
    database.page_rows = 300;
    for (text, most_bytes) in [
        ("SELECT * FROM Items", usize::MAX),
        ("SELECT UserId FROM Items WHERE Note IS NOT NULL", 5000),
        ("SELECT LENGTH(Note), SESSION_USER(), CURRENT_DATE() FROM Items", 20_000),
        ("SELECT Note FROM Items WHERE MOD(UserId, 100) = 7 AND Note LIKE 'n%'", 1500),
        ("SELECT Note FROM Items WHERE LENGTH(Note) > 104 LIMIT 2 OFFSET 1", 500),
        ("SELECT UserId, Note FROM Items ORDER BY Note DESC, -UserId LIMIT 2", 1500),
        ("SELECT LENGTH(Note), COUNT(*), SUM(UserId), AVG(UserId / 4) FROM Items GROUP BY 1", 2500),
        ("SELECT MIN(Note), COUNTIF(UserId > 7), LOGICAL_OR(Note = '') FROM Items", 1000),
        ("SELECT COUNT(DISTINCT UserId), STDDEV(ItemId) FROM Items WHERE Note != ''", 10_000),
        // The sum is out of range in every page, but not in all.
        (
            "SELECT SUM(IF(UserId > 100, -1, 1) * 0x7000000000000000) FROM Items WHERE Note != ''",
            500,
        ),
        // An answer that is too large, and errors that are reached and not reached.
        ("SELECT REPEAT(Note, 200) FROM Items WHERE UserId < 60", 50_000),
        ("SELECT DIV(1, UserId - 150) FROM Items", usize::MAX),
        ("SELECT UserId FROM Items WHERE DIV(10, UserId - 4) < 0 LIMIT 1", 500),
    ] {
        let text = text.replace("FROM Items", "FROM Items@{FORCE_INDEX=_BASE_TABLE}");
        database.is_remote = false;
        let expected = database.sql(&text);
        (database.is_remote, database.received_bytes) = (true, 0.into());
        assert!(database.sql(&text) == expected, "{text}");
        let bytes = database.received_bytes.load(Relaxed) as usize;
        assert!((1..=most_bytes).contains(&bytes), "{bytes} bytes for {text}");
    }
}

#[test]
fn a_profile_has_each_operators_rows_and_time_wherever_it_ran() {
    let mut database = game();
    database.is_remote = true;
    let plan = Plan::new(&database.schema, "SELECT COUNT(*) FROM Users WHERE Friend > 50", &[]);
    let plan = plan.unwrap();
    let mut rows = plan.query(&database, Vec::new()).timed(true);
    while block_on(rows.next()).unwrap().is_some() {}
    let nodes = plan.explain(Some(rows.profile())).plan_nodes;
    let figure = |operator: &str, name: &str| -> f64 {
        let node = nodes.iter().find(|node| node.display_name == operator).unwrap();
        let Some(Kind::StructValue(figure)) =
            &node.execution_stats.as_ref().unwrap().fields[name].kind
        else {
            panic!("{name} is a struct");
        };
        let Some(Kind::StringValue(total)) = &figure.fields["total"].kind else { panic!("{name}") };
        total.parse().unwrap()
    };
    let counts = ["scanned_rows", "filtered_rows", "rows"].map(|name| figure("Scan", name));
    assert_eq!(counts, [200.0, 50.0, 150.0]);
    assert_eq!(["rows", "remote_calls"].map(|name| figure("Distributed Union", name)), [1.0; 2]);
    assert!(0.0 < figure("Scan", "cpu_time"));
    assert!(figure("Scan", "latency") <= figure("Stream Aggregate", "latency"));
}

#[test]
fn only_statements_that_keep_to_one_root_row_are_partitioned() {
    let database = game();
    for (text, expected) in [
        ("SELECT Note FROM Items WHERE ItemId = 3", true),
        ("SELECT Name, Note FROM Users LEFT JOIN Items USING (UserId)", true),
        ("DELETE Users u WHERE NOT EXISTS(SELECT 1 FROM Items WHERE UserId = u.UserId)", true),
        ("SELECT COUNT(*) FROM Users", false),
        ("SELECT Name FROM Users ORDER BY UserId", false),
        ("SELECT Name FROM Users LIMIT 1", false),
        ("SELECT b.Name FROM Users a JOIN Users b ON b.UserId = a.Friend", false),
        ("UPDATE Users SET Friend = (SELECT MAX(ItemId) FROM Items) WHERE TRUE", false),
        ("INSERT Users (UserId) VALUES (1)", false),
    ] {
        assert_eq!(Plan::partitioned(&database.schema, text, &[]).is_ok(), expected, "{text}");
    }
}

#[test]
fn a_staged_change_hides_what_it_adds_and_reuses_nothing_when_undone() {
    let schema: Schema = (*game().schema).clone();
    let staged = |statement| apply_ddl(&schema, "test", statement, &[]).unwrap().staged.unwrap();
    let index = staged("CREATE INDEX ByName ON Users(Name)");
    let (_, created) = index.write_only.index_named("ByName").unwrap();
    assert_eq!((created.state, &index.created[..]), (State::WriteOnly, &[created.tag()][..]));
    assert_eq!(index.undone.last_tag, created.tag());
    let forced = Plan::new(
        &index.write_only.clone().into(),
        "SELECT 1 FROM Users@{FORCE_INDEX=ByName}",
        &[],
    );
    assert_eq!(forced.unwrap_err().code, Code::FailedPrecondition);

    let column = staged("ALTER TABLE Users ADD COLUMN Level INT64 DEFAULT (1)");
    let undone = column.undone.table_named("Users").unwrap();
    assert_eq!((undone.columns.len(), undone.next_cell), (3, 4));
    let all = Plan::new(&column.write_only.into(), "SELECT * FROM Users", &[]).unwrap();
    assert_eq!(all.columns().len(), 3);
}

#[test]
fn scripts_and_database_names_are_read() {
    let script = "-- one\nSELECT ';';; /* two; */ SELECT 2";
    assert_eq!(split_statements(script).unwrap(), ["SELECT ';'", "SELECT 2"]);
    assert_eq!(parse_create_database("CREATE DATABASE `my-game`").unwrap(), "my-game");
    assert_eq!(
        parse_create_database("CREATE DATABASE Game").unwrap_err().code,
        Code::InvalidArgument
    );
}
