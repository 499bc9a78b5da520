//! However a query is planned, it gives the rows that the plainest plan does.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use toji_schema::Value;

use crate::database::Database;

const TABLES: [&str; 2] = [
    "CREATE TABLE P (a INT64, b INT64, s STRING(MAX), f FLOAT64, g INT64 AS (b + 1)) PRIMARY KEY (a DESC)",
    "CREATE TABLE C (a INT64, b INT64, s STRING(MAX), f FLOAT64, g INT64 AS (b + 1)) PRIMARY KEY (a DESC, b, s), INTERLEAVE IN P",
];
const INDEXES: [&str; 6] = [
    "CREATE INDEX PByB ON P(b DESC, s)",
    "CREATE NULL_FILTERED INDEX PByS ON P(s) STORING (b)",
    "CREATE INDEX PByG ON P(g)",
    "CREATE INDEX CByF ON C(a DESC, f DESC), INTERLEAVE IN P",
    "CREATE UNIQUE INDEX CByS ON C(s DESC, b, a)",
    "CREATE INDEX CByFloat ON C(f) WHERE b IS NOT NULL",
];

fn value(column: &str) -> BoxedStrategy<&'static str> {
    match column {
        "s" => select(&["CAST(NULL AS STRING)", "''", "'a'", "'a\\x00'", "'ab'", "'b'"][..]),
        "f" => {
            select(&["CAST(NULL AS FLOAT64)", "CAST('nan' AS FLOAT64)", "-1.0", "0.0", "2.5"][..])
        }
        _ => select(&["CAST(NULL AS INT64)", "-1", "0", "1", "2"][..]),
    }
    .boxed()
}

fn column() -> impl Strategy<Value = &'static str> {
    select(&["a", "a", "b", "s", "f", "g"][..])
}

/// `#` stands for the alias of a table.
fn condition() -> impl Strategy<Value = String> {
    // `$` is a column, and `?` and `~` are values of its type.
    const FORMS: &str = "$ = ?; $ = ?; ? = $; $ < ?; $ <= ?; ? < $; $ >= ?; $ != ?; $ IS NULL; \
        $ IS NOT NULL; $ IN (?, ~); $ IN (SELECT ? UNION ALL SELECT ~); $ BETWEEN ? AND ~; \
        (#.a, $) IN ((1, ?), (0, ~)); (#.a, $) = (1, ?); STARTS_WITH(#.s, 'a'); #.s LIKE 'a_'";
    let leaf = column().prop_flat_map(|name| {
        (select(FORMS.split("; ").collect::<Vec<_>>()), value(name), value(name)).prop_map(
            move |(form, v, w)| {
                form.replace('$', &format!("#.{name}")).replace('?', v).replace('~', w)
            },
        )
    });
    leaf.prop_recursive(2, 6, 2, |inner| {
        (inner.clone(), select(&["AND", "AND", "OR"][..]), inner)
            .prop_map(|(a, op, b)| format!("({a} {op} {b})"))
    })
}

fn rows() -> impl Strategy<Value = String> {
    let row = ["a", "b", "s", "f"].map(value).prop_map(|values| format!("({})", values.join(", ")));
    prop::collection::vec(row, 4..30).prop_map(|rows| rows.join(", "))
}

/// A query, where `<P>` and `<C>` stand for the tables and `<JOIN>` for a join's hint; and how
/// many of its first columns it is sorted by.
fn query() -> impl Strategy<Value = (String, usize)> {
    let order = prop::collection::vec((column(), select(&["", " DESC"][..])), 0..3);
    let kind = select(&["", "LEFT", "RIGHT", "FULL"][..]);
    let on = select(
        &[
            "x.a = y.a",
            "x.a = y.a AND x.b = y.b",
            "x.b = y.a",
            "x.s = y.s",
            "x.f = y.f",
            "x.a = y.a AND y.b > x.b",
        ][..],
    );
    let tables = select(&[("<P>", "<C>"), ("<C>", "<P>"), ("<C>", "<C>")][..]);
    (0..5, tables, kind, on, condition(), condition(), order).prop_map(
        |(shape, (x, y), kind, on, first, second, order)| {
            let (first, second) = (first.replace('#', "x"), second.replace('#', "y"));
            let keys: String = order.iter().map(|(column, _)| format!("x.{column}, ")).collect();
            let sort: Vec<_> = order
                .iter()
                .zip(1..)
                .map(|((_, direction), at)| format!("{at}{direction}"))
                .collect();
            let sort = if sort.is_empty() {
                String::new()
            } else {
                format!("ORDER BY {}", sort.join(", "))
            };
            let rest = match shape {
                0 => format!("x.a, x.s FROM {x} x WHERE {first}"),
                1 => format!("COUNT(*), MAX(x.s), SUM(x.g), AVG(x.f) FROM {x} x WHERE {first} GROUP BY {keys}x.b"),
                2 => format!(
                    "x.b, y.s FROM {x} x {kind} JOIN<JOIN> {y} y ON {on} AND {second} WHERE {first}"
                ),
                3 => format!(
                    "y.f, z.s FROM {x} x {kind} JOIN<JOIN> {y} y ON {on} JOIN <C> z ON z.a = x.a"
                ),
                _ => format!(
                    "x.f FROM {x} x WHERE EXISTS(SELECT 1 FROM {y} y WHERE {on} AND {second})"
                ),
            };
            (format!("SELECT {keys}{rest} {sort}"), order.len())
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_plan_gives_the_same_rows(
        contents in [rows(), rows()],
        queries in prop::collection::vec(query(), 8),
        page_rows in 1..8usize,
    ) {
        let mut database = Database::default();
        for statement in TABLES.iter().chain(&INDEXES) {
            database.ddl(statement, &[]).unwrap();
        }
        for (table, rows) in ["P", "C"].iter().zip(&contents) {
            database.sql(&format!("INSERT OR IGNORE {table} (a, b, s, f) VALUES {rows}")).unwrap();
        }
        // Nothing is pushed below a LIMIT, so this scans the table whole and filters afterwards.
        let plain = |table| format!("(SELECT * FROM {table}@{{FORCE_INDEX=_BASE_TABLE}} LIMIT 1000)");
        let forced = |table, index| format!("{table}@{{FORCE_INDEX={index}}}");
        for (query, sorted_by) in queries {
            let mut run = |p: &str, c: &str, hint: &str| {
                let text = query.replace("<P>", p).replace("<C>", c).replace("<JOIN>", hint);
                database.page_rows = usize::MAX;
                let mut rows = database.sql(&text).unwrap();
                database.page_rows = page_rows;
                assert_eq!(database.sql(&text).unwrap(), rows, "pages do not change the order of {text}");
                database.is_remote = true;
                assert_eq!(database.sql(&text).unwrap(), rows, "nor do fragments, of {text}");
                database.is_remote = false;
                let order: Vec<Vec<Value>> = rows.iter().map(|row| row[..sorted_by].to_vec()).collect();
                rows.sort();
                (order, rows)
            };
            let expected = run(&plain("P"), &plain("C"), "@{JOIN_METHOD=APPLY_JOIN}");
            for (p, c, hint) in [
                ("P".into(), "C".into(), ""),
                ("P".into(), "C".into(), "@{JOIN_METHOD=MERGE_JOIN}"),
                ("P".into(), "C".into(), "@{JOIN_METHOD=HASH_JOIN, HASH_JOIN_BUILD_SIDE=BUILD_LEFT}"),
                (forced("P", "_BASE_TABLE"), forced("C", "_BASE_TABLE"), "@{FORCE_JOIN_ORDER=TRUE}"),
                (forced("P", "PByB"), forced("C", "CByF"), ""),
                (forced("P", "PByG"), forced("C", "CByS"), "@{JOIN_METHOD=APPLY_JOIN}"),
            ] {
                prop_assert_eq!(&run(&p, &c, hint), &expected, "{} with {} {} {}", query, p, c, hint);
            }
        }
    }
}
