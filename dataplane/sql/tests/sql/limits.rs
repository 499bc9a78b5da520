//! No statement overflows the stack or grows without bound. Tests have the stack that the threads
//! of a server do, and larger frames.

use toji_schema::Code;
use toji_sql::Plan;

use crate::database::Database;

/// Ways to nest: the whole statement, and then what goes before, in and after each level.
const SHAPES: [[&str; 4]; 22] = [
    ["SELECT {}", "(", "1", ")"],
    ["SELECT {}", "", "1", " + 1"],
    ["SELECT {}", "- ", "1", ""],
    ["SELECT {}", "ABS(", "1", ")"],
    ["SELECT {}", "ABS(", "(SELECT 1)", ")"],
    ["SELECT {}", "CAST(", "1", " AS INT64)"],
    ["SELECT {}", "CASE WHEN TRUE THEN ", "(SELECT 1)", " END"],
    ["SELECT {}", "(SELECT ", "1", ")"],
    ["SELECT {}", "(SELECT MAX(k) FROM T WHERE k < ", "9", ")"],
    ["SELECT {}", "EXISTS(SELECT 1 FROM T WHERE ", "TRUE", " ORDER BY -k)"],
    ["SELECT {}", "ARRAY_LENGTH(ARRAY_TRANSFORM([1], e -> ", "e", "))"],
    ["SELECT {}", "WITH(a AS 1, ", "a", ")"],
    ["SELECT {}", "", "JSON '{}'", ".a"],
    ["SELECT TO_JSON({})", "STRUCT(", "1", ")"],
    ["SELECT CAST(NULL AS {}) IS NULL", "STRUCT<", "INT64", ">"],
    [
        "{}",
        "SELECT k + 1 AS k FROM (",
        "SELECT k FROM T",
        ") WHERE k > 0 GROUP BY 1 ORDER BY 1 LIMIT 5",
    ],
    ["{}", "SELECT 1 UNION DISTINCT (", "SELECT 1", ")"],
    ["{}", "WITH a AS (", "SELECT 1 AS k", ") SELECT a.k FROM a, a b"],
    ["SELECT 1 FROM {}", "", "T", " JOIN (SELECT k FROM T) USING (k)"],
    ["SELECT 1 FROM {}", "", "T", " FULL JOIN (SELECT k FROM T) USING (k)"],
    ["SELECT 1 FROM {}", "(SELECT 1 AS k) LEFT JOIN (", "T CROSS JOIN UNNEST([1])", ") USING (k)"],
    ["SELECT BYTE_LENGTH({})", "WITH(a AS ", "'x'", ", CONCAT(a, a, a, a))"],
];

fn database() -> Database {
    let mut database = Database::default();
    database.ddl("CREATE TABLE T (k INT64) PRIMARY KEY (k)", &[]).unwrap();
    database.sql("INSERT T (k) VALUES (1)").unwrap();
    database
}

#[test]
fn nesting_works_up_to_a_limit_and_is_refused_beyond_it() {
    let mut database = database();
    for [whole, before, inner, after] in SHAPES {
        let mut run = |depth: usize| {
            let text = whole.replacen(
                "{}",
                &format!("{}{inner}{}", before.repeat(depth), after.repeat(depth)),
                1,
            );
            Plan::new(&database.schema, &text, &[])?.explain(None);
            database.sql(&text)
        };
        let depths: Vec<_> = (1..200).collect();
        let deepest = depths.partition_point(|depth| run(*depth).is_ok());
        assert!(deepest >= 4, "{before}{inner}{after}: {:?}", run(deepest + 1));
        assert_eq!(run(10_000).unwrap_err().code, Code::InvalidArgument, "{before}{inner}{after}");
    }
}

#[test]
fn views_count_toward_the_limit() {
    let mut database = database();
    database.ddl("CREATE VIEW v0 SQL SECURITY INVOKER AS SELECT T.k FROM T", &[]).unwrap();
    let view = |n| format!("CREATE VIEW v{n} SQL SECURITY INVOKER AS SELECT v.k FROM v{} v", n - 1);
    let refused = (1..200).find(|n| database.ddl(&view(*n), &[]).is_err()).unwrap();
    assert_eq!(database.sql(&format!("SELECT k FROM v{}", refused - 2)).unwrap().len(), 1);
}

#[test]
fn long_flat_lists_are_not_nesting() {
    let mut database = database();
    let list = |count, item: fn(i32) -> String, between| {
        (0..count).map(item).collect::<Vec<_>>().join(between)
    };
    for text in [
        format!("SELECT 1 FROM T WHERE {}", list(2000, |n| format!("k = {n}"), " OR ")),
        format!("SELECT 1 FROM T WHERE k IN ({})", list(5000, |n| n.to_string(), ", ")),
        format!("SELECT CASE k {} END FROM T", list(2000, |n| format!("WHEN {n} THEN {n}"), " ")),
        format!("SELECT COUNT(*) FROM ({})", list(200, |n| format!("SELECT {n}"), " UNION ALL ")),
    ] {
        assert_eq!(database.sql(&text).unwrap().len(), 1);
    }
}
