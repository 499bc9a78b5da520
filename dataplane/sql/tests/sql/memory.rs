//! What outgrows its memory spills to disk, or fails clearly.

use toji_schema::{Code, Value};
use toji_sql::MemoryBudget;

use crate::execution::game;

const MIB: usize = 1 << 20;
/// 12,000 rows.
const MANY: &str =
    "(SELECT a.UserId * 1000 + b AS n FROM Users a, UNNEST(GENERATE_ARRAY(1, 60)) b)";

fn spilling() -> [String; 8] {
    let holes = format!("(SELECT NULLIF(MOD(n * 7, 9001), 5) AS k, n FROM {MANY})");
    [
        format!("SELECT n FROM {MANY} ORDER BY MOD(n, 97) DESC, CAST(MOD(n, 13) AS STRING)"),
        format!("SELECT n FROM {MANY} ORDER BY SIN(n) LIMIT 9000 OFFSET 10"),
        format!("SELECT k, COUNT(*), STRING_AGG(CAST(n AS STRING)) FROM {holes} GROUP BY k"),
        format!("SELECT DISTINCT MOD(n, 2), DIV(n, 2) FROM {MANY}"),
        format!("SELECT x.n, y.n FROM {holes} x JOIN {holes} y ON x.k = y.k AND x.n <= y.n"),
        format!("SELECT x.n, y.n FROM {holes} x LEFT JOIN {holes} y ON x.k = y.k + 4000"),
        format!(
            "SELECT x.n, y.n FROM {holes} x FULL JOIN {holes} y ON x.k = y.k * 2 AND x.n < y.n"
        ),
        "SELECT UserId * 1000 + ItemId, SUM(ItemId), MAX(REPEAT('x', 2000)) FROM Items GROUP BY 1"
            .into(),
    ]
}

#[test]
fn spilling_changes_no_row_nor_their_order() {
    let mut database = game();
    (database.is_remote, database.page_rows) = (true, 70);
    for text in spilling() {
        (database.memory, database.has_disk) = (MemoryBudget::new(256 * MIB, 256 * MIB, 0), false);
        let expected = database.sql(&text).unwrap();
        database.memory = MemoryBudget::new(8 * MIB, MIB / 2, 8 * MIB);
        assert_eq!(database.sql(&text).unwrap_err().code, Code::FailedPrecondition, "{text}");
        database.has_disk = true;
        assert!(database.sql(&text).expect(&text) == expected, "{text}");
        assert_eq!((database.memory.used_bytes(), database.memory.used_disk_bytes()), (0, 0));
    }
}

#[test]
fn a_full_disk_is_a_clear_error() {
    let mut database = game();
    (database.memory, database.has_disk) = (MemoryBudget::new(8 * MIB, MIB / 2, 10_000), true);
    let error = database.sql(&spilling()[0]).unwrap_err();
    assert!(error.code == Code::FailedPrecondition && error.message.contains("disk"), "{error}");
    assert_eq!((database.memory.used_bytes(), database.memory.used_disk_bytes()), (0, 0));
}

#[test]
fn what_cannot_spill_fails_and_gives_its_memory_back() {
    let mut database = game();
    (database.memory, database.has_disk) = (MemoryBudget::new(8 * MIB, MIB / 4, 8 * MIB), true);
    for hungry in [
        format!("SELECT COUNT(DISTINCT n) FROM {MANY}"),
        format!("SELECT ARRAY_AGG(n) FROM {MANY}"),
        format!("SELECT ARRAY(SELECT n FROM {MANY})"),
        format!("SELECT 1 EXCEPT DISTINCT SELECT n FROM {MANY}"),
        format!("SELECT x.n, y.n FROM {MANY} x JOIN {MANY} y ON x.n * 0 = y.n * 0"),
        format!("INSERT Users (UserId) SELECT n FROM {MANY}"),
        format!("SELECT {}", ["REPEAT('abcdefghij', 10000)"; 900].join(", ")),
        format!("SELECT LENGTH(GREATEST({}))", ["REPEAT('abcdefghij', 10000)"; 900].join(", ")),
    ] {
        let error = database.sql(&hungry).unwrap_err();
        assert_eq!(error.code, Code::FailedPrecondition, "{hungry:.99}: {error}");
        assert_eq!(database.memory.used_bytes(), 0);
    }
    let greatest = database.sql(&format!("SELECT n FROM {MANY} ORDER BY -n LIMIT 1"));
    assert_eq!(greatest.unwrap(), [[Value::Int64(200_060)]]);
    database.memory = MemoryBudget::new(MIB / 4, 8 * MIB, 0);
    let error = database.sql(&format!("SELECT ARRAY_AGG(n) FROM {MANY}")).unwrap_err();
    assert_eq!(error.code, Code::ResourceExhausted);
}
