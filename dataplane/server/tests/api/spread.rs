//! SQL and schema changes on rows that are spread over two nodes.

use std::cell::Cell;
use std::time::Duration;

use prost_types::value::Kind;
use toji_encoding::KeyRange;
use toji_proto::google::longrunning::Operation;
use toji_proto::google::spanner::admin::database::v1::UpdateDatabaseDdlRequest;
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;
use tokio::time::sleep;

use crate::pods::Pods;
use crate::schema_changes::keys_stored;
use crate::world::*;

const SCHEMA: &str = "
    CREATE TABLE Users (Id INT64, Score FLOAT64, Guild INT64) PRIMARY KEY(Id);
    CREATE TABLE Items (Id INT64, N INT64, V INT64) PRIMARY KEY(Id, N),
        INTERLEAVE IN PARENT Users ON DELETE CASCADE;
    CREATE TABLE Gifts (K INT64, Giver INT64,
        CONSTRAINT Given FOREIGN KEY (Giver) REFERENCES Users (Id) ON DELETE CASCADE) PRIMARY KEY(K)";

const FILL: &str = "
    INSERT OR IGNORE Users (Id, Score, Guild) SELECT n, 1 / (n + 3), MOD(n, 3) FROM UNNEST([0, 1, 2, 3, 4]) n;
    INSERT OR IGNORE Items (Id, N, V) SELECT Id, n, Id * 2 + n FROM Users, UNNEST([0, 1]) n;
    INSERT OR IGNORE Gifts (K, Giver) SELECT Id, Id FROM Users WHERE Id < 3";

/// Each `#` becomes a small number.
const FORMS: &[&str] = &[
    "INSERT Users (Id, Score, Guild) VALUES (#, 0.1 * #, #), (#, 1e15, NULL)",
    "INSERT OR UPDATE Users (Id, Score) VALUES (#, 1 / (# + 7))",
    "INSERT OR UPDATE Items (Id, N, V) SELECT Id, #, Id + # FROM Users WHERE Id > #",
    "INSERT Items (Id, N, V) VALUES (#, #, #)",
    "INSERT OR IGNORE Gifts (K, Giver) VALUES (#, #)",
    "UPDATE Items SET V = V + # WHERE N = # OR V < #",
    "UPDATE Users u SET Guild = (SELECT MAX(V) FROM Items WHERE Id = u.Id) WHERE Id >= #",
    "DELETE Users WHERE Id = #",
    "DELETE Items WHERE V = #; UPDATE Gifts SET Giver = # WHERE K = #",
    "CREATE INDEX ByV ON Items(V DESC)",
    "CREATE UNIQUE INDEX Near ON Items(Id, V), INTERLEAVE IN Users",
    "CREATE NULL_FILTERED INDEX ByGuild ON Users(Guild) STORING (Score)",
    "DROP INDEX Near",
    "ALTER TABLE Items ADD COLUMN Twice INT64 AS (2 * V + #) STORED",
    "ALTER TABLE Items ADD CONSTRAINT Small CHECK (V < 12 + #)",
    "SELECT Guild, COUNT(*), SUM(Score), AVG(Score) FROM Users WHERE Id != # GROUP BY Guild",
    "SELECT Id, N, Guild FROM Users LEFT JOIN Items USING (Id) WHERE Id >= #",
    "SELECT K, N, V FROM Gifts JOIN Items ON V = Giver + #",
    "SELECT a.Id, b.Id FROM Users a FULL JOIN Users b ON a.Guild = b.Guild + #",
    "SELECT Id, N FROM Items WHERE V > # ORDER BY V DESC, N LIMIT # OFFSET 1",
    "SELECT Id, V FROM Items WHERE N < # ORDER BY Id DESC, N DESC LIMIT 4",
    "SELECT Id, (SELECT COUNT(*) FROM Items WHERE V = Guild) FROM Users WHERE Id IN (#, #, #, #)",
];

fn history() -> Vec<String> {
    let mut state = 1u64;
    let mut below = move |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let statement = |step: usize| {
        let mut text =
            if step.is_multiple_of(ROUND) { FILL } else { FORMS[below(FORMS.len())] }.to_owned();
        while text.contains('#') {
            text = text.replacen('#', &below(6).to_string(), 1);
        }
        text
    };
    let contents = ["Users", "Items", "Gifts"].map(|table| format!("SELECT * FROM {table}"));
    (0..2 * ROUND).map(statement).chain(contents).collect()
}

/// The tables are filled again after so many statements.
const ROUND: usize = 80;

async fn outcome(world: &World, text: &str) -> Result<String, Code> {
    let answer = match text.split_whitespace().next() {
        Some("SELECT") => world.query_in(None, text).await,
        Some("CREATE" | "ALTER" | "DROP") => world.ddl(text).await.map(|_| String::new()),
        _ => world.dml(text).await.map(|()| String::new()),
    };
    answer.map_err(|status| status.code())
}

/// For each stored key, in order.
async fn are_on_first_node(world: &World) -> Vec<bool> {
    let (keys, client) = (keys_stored(world).await, world.databases.client());
    let map = client.refresh().await.unwrap();
    keys.iter().map(|key| map.owner(key) == client.own_log()).collect()
}

/// Gives each row and each index entry a split of its own, on the two nodes in turn.
async fn spread_every_row(pods: &Pods) {
    let keys = keys_stored(&pods.at("n1a")).await;
    for (pair, node) in keys.windows(2).zip([2, 1].into_iter().cycle()) {
        pods.move_range(KeyRange::new(pair[0].clone(), pair[1].clone()), node).await;
    }
    let places = are_on_first_node(&pods.at("n1a")).await;
    assert!(places[..keys.len() - 1].windows(2).all(|pair| pair[0] != pair[1]), "{places:?}");
}

#[test]
fn a_history_has_the_same_answers_on_one_split_as_on_a_split_for_every_row() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    let expected = runtime.unwrap().block_on(async {
        let (world, mut outcomes) = (World::new(SCHEMA).await, Vec::new());
        for text in history() {
            outcomes.push(outcome(&world, &text).await);
        }
        outcomes
    });
    let count =
        |test: fn(&Result<String, Code>) -> bool| expected.iter().filter(|own| test(own)).count();
    assert!(count(|own| own.as_ref().is_ok_and(|rows| rows.contains(';'))) > 25);
    assert!((10..70).contains(&count(Result::is_err)));
    Pods::test(SCHEMA, async move |pods| {
        let worlds = ["n1b", "n2a", "n2c"].map(|pod| pods.at(pod));
        for (step, (text, expected)) in history().iter().zip(expected).enumerate() {
            assert_eq!(outcome(&worlds[step % 3], text).await, expected, "{step}: {text}");
            if text == FILL {
                spread_every_row(pods).await;
            }
        }
    });
}

#[test]
fn what_is_interleaved_later_is_at_once_spread_like_its_parent() {
    Pods::test("CREATE TABLE Users (Id INT64, V INT64) PRIMARY KEY(Id)", async |pods| {
        let world = pods.at("n1b");
        world.write([insert("Users(Id,V)", "1,0;11,0;21,0")]).await.unwrap();
        pods.move_rows("Users", 10..20).await;
        let later = "CREATE INDEX Near ON Users(Id, V), INTERLEAVE IN Users;
            CREATE TABLE Items (Id INT64, N INT64) PRIMARY KEY(Id, N), INTERLEAVE IN PARENT Users";
        world.ddl(later).await.unwrap();
        world.dml("INSERT Items (Id, N) SELECT Id, 1 FROM Users").await.unwrap();
        // For each user: the row, its index entry and its item.
        assert_eq!(are_on_first_node(&world).await, [[true; 3], [false; 3], [true; 3]].concat());
    });
}

const MANY: &str = "CREATE TABLE T (Id INT64, V INT64, W INT64) PRIMARY KEY(Id)";

async fn fill_both_nodes(pods: &Pods) {
    pods.move_rows("T", 300..900).await;
    pods.at("n1a")
        .write([insert("T(Id,V,W)", &rows(0..1200, |n| format!("{n},{n},0")))])
        .await
        .unwrap();
}

async fn assert_indexes_agree(world: &World) {
    for (index, columns) in [("ByV", "V,Id,W"), ("ByW", "W,Id")] {
        let table = format!("SELECT {columns} FROM T@{{FORCE_INDEX=_BASE_TABLE}} ORDER BY 1, 2");
        let entries = world.read(&format!("T@{index}"), columns, all()).await.unwrap();
        assert!(entries == world.query(&table).await, "{index}");
    }
}

const INDEXES: &str = "CREATE UNIQUE INDEX ByV ON T(V) STORING (W); CREATE INDEX ByW ON T(W)";

#[test]
fn an_aggregate_comes_from_each_node_as_one_row() {
    Pods::test(MANY, async |pods| {
        fill_both_nodes(pods).await;
        let world = pods.at("n2b");
        let request = world.sql_request(None, "SELECT SUM(V) FROM T WHERE MOD(Id, 2) = 1");
        let request = ExecuteSqlRequest { query_mode: QueryMode::Profile.into(), ..request };
        let result = world.spanner().execute_sql(request).await.unwrap().into_inner();
        assert_eq!(text(&result), "360000");
        let nodes = result.stats.unwrap().query_plan.unwrap().plan_nodes;
        let rows = |operator: &str| {
            let node = nodes.iter().find(|node| node.display_name == operator).unwrap();
            match &node.execution_stats.as_ref().unwrap().fields["rows"].kind {
                Some(Kind::StructValue(rows)) => value_text(&rows.fields["total"]),
                other => panic!("{other:?}"),
            }
        };
        assert_eq!([rows("Scan"), rows("Distributed Union")], ["600", "3"]);
    });
}

#[test]
fn indexes_built_under_writes_from_both_nodes_agree_with_their_table() {
    Pods::test(MANY, async |pods| {
        fill_both_nodes(pods).await;
        let (is_built, writes) = (&Cell::new(false), &Cell::new(0));
        let traffic = ["n1a", "n1c", "n2a", "n2b"].repeat(2).into_iter().map(async |pod| {
            let world = pods.at(pod);
            while !is_built.get() {
                let n = writes.replace(writes.get() + 1);
                let id = n * 331 % 1300;
                let mutation = match n % 4 {
                    0 => delete("T", keys(&id.to_string())),
                    1 => upsert("T(Id,V,W)", &format!("{id},{id},{n}")),
                    _ => upsert("T(Id,V)", &format!("{id},{}", 10_000 + n)),
                };
                world.write([mutation]).await.unwrap();
            }
        });
        let build = async {
            pods.at("n2c").ddl(INDEXES).await.unwrap();
            is_built.set(true);
        };
        tokio::join!(build, futures::future::join_all(traffic));
        assert!(writes.get() > 50, "{writes:?}");
        assert_indexes_agree(&pods.at("n1b")).await;
    });
}

#[test]
fn a_backfill_goes_on_after_every_pod_has_crashed() {
    Pods::test(MANY, async |pods| {
        fill_both_nodes(pods).await;
        let world = pods.at("n2a");
        let has_begun = async {
            while keys_stored(&world).await.len() == 1200 {
                sleep(Duration::from_millis(4)).await;
            }
        };
        let request = UpdateDatabaseDdlRequest {
            database: DATABASE.into(),
            statements: INDEXES.split(';').map(String::from).collect(),
            operation_id: "build".into(),
            ..Default::default()
        };
        let mut admin = world.admin();
        let start = async {
            admin.update_database_ddl(request).await.unwrap();
            std::future::pending().await
        };
        tokio::select! { () = has_begun => {}, () = start => {} }
        pods.restart().await;

        let world = pods.at("n1b");
        refused(world.read("T@ByW", "Id", all()).await, Code::NotFound, "ByW");
        world
            .write([update("T(Id,V)", "5,-5;500,-500"), delete("T", keys("6;600"))])
            .await
            .unwrap();
        let name = format!("{DATABASE}/operations/build");
        world.finish(Operation { name, ..Default::default() }).await.unwrap();
        assert_indexes_agree(&world).await;
    });
}
