//! What the console makes of a load. Its pages are tested in a browser, under `e2e`.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::Value;
use toji_env::Env;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::world::*;

async fn view(world: &World, path: &str) -> Value {
    let request = Request::get(format!("/console/api/{path}")).body(Body::empty()).unwrap();
    let console = toji_console::router(Env::real(), world.databases.clone());
    let body = console.oneshot(request).await.unwrap().into_body();
    serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap()
}

/// Writes twenty rows a second for a minute, and returns the heat map.
async fn heat_of(world: &World, target: &str, row: impl Fn(usize) -> String) -> Value {
    for second in 0..60 {
        world.write([upsert(target, &rows(second * 20..second * 20 + 20, &row))]).await.unwrap();
        sleep(Duration::from_secs(1)).await;
    }
    view(world, "heat?metric=writes&minutes=15").await
}

fn all_of<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().filter_map(|each| each[field].as_str()).collect()
}

fn scattered(number: usize) -> usize {
    number * 7919 % 1000
}

#[tokio::test(start_paused = true)]
async fn each_cure_of_an_index_with_a_hot_edge_works() {
    const SCHEMA: &str = "
        CREATE TABLE Users (Id INT64) PRIMARY KEY(Id);
        CREATE TABLE `Order` (Id INT64, Name STRING(9), `At` INT64, Shard BOOL)
          PRIMARY KEY(Id, Name), INTERLEAVE IN Users;
        CREATE INDEX Newest ON `Order`(`At` DESC) STORING (Shard)";
    for cure in 0..2 {
        let world = World::new(SCHEMA).await;
        let row = |n| format!("{},n{n},{n}", scattered(n));
        let heat = heat_of(&world, "Order(Id,Name,At)", row).await;
        assert_eq!(all_of(&heat["bands"], "name"), ["Users", "Newest"]);
        assert_eq!(all_of(&heat["advice"], "title"), ["The global index Newest has one hot edge"]);
        assert!(all_of(&heat["advice"], "text")[0].contains("At DESC, which only grows"));

        let ddl = all_of(&heat["advice"][0]["cures"], "ddl")[cure];
        world.ddl(ddl.trim_end_matches(';')).await.unwrap();
        let cured = heat_of(&world, "Order(Id,Name,At)", |n| row(n + 6000)).await;
        assert_eq!(all_of(&cured["advice"], "title"), [""; 0], "{ddl}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_whose_key_only_grows_is_cured_by_a_spread_key() {
    let schema = "CREATE TABLE Events (Id INT64 NOT NULL, CONSTRAINT Positive CHECK (Id >= 0))
        PRIMARY KEY(Id)";
    let world = World::new(schema).await;
    let heat = heat_of(&world, "Events(Id)", |n| n.to_string()).await;
    assert_eq!(all_of(&heat["advice"], "title"), ["The table Events has one hot edge"]);
    let ddl = all_of(&heat["advice"][0]["cures"], "ddl")[0];
    world.ddl(&format!("{ddl}DROP TABLE Events")).await.unwrap();
    let cured = heat_of(&world, "EventsByShard(Id)", |n| n.to_string()).await;
    assert_eq!(all_of(&cured["bands"], "name"), ["EventsByShard"]);
    assert_eq!(all_of(&cured["advice"], "title"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_hot_row_is_named_and_the_day_keeps_what_the_hour_forgets() {
    let world = World::new("CREATE TABLE Users (Id INT64) PRIMARY KEY(Id)").await;
    for read in 0..2000 {
        let id = if read % 4 == 0 { scattered(read) } else { 1042 };
        world.read("Users", "Id", keys(&id.to_string())).await.unwrap();
        sleep(Duration::from_millis(15)).await;
    }
    sleep(Duration::from_secs(15)).await;
    let heat = view(&world, "heat?metric=reads&minutes=60").await;
    assert_eq!(all_of(&heat["advice"], "title"), ["Users(1042) is a hot row"]);
    assert!(all_of(&heat["rows"], "mostly").contains(&"Users(1042)"));

    tokio::time::advance(Duration::from_mins(75)).await;
    let rows_read = async |minutes| {
        let heat = view(&world, &format!("heat?metric=reads&minutes={minutes}")).await;
        let frames = heat["frames"].as_array().unwrap().iter();
        let rates = frames.flat_map(|frame| frame["rates"].as_array().unwrap());
        rates.filter_map(Value::as_f64).sum::<f64>() * heat["step"].as_f64().unwrap() / 1000.0
    };
    let (hour, day) = (rows_read(60).await, rows_read(1440).await);
    assert!(hour == 0.0 && (1700.0..2300.0).contains(&day), "{hour} and {day}");
}

#[tokio::test(start_paused = true)]
async fn a_wrong_question_is_told_what_is_wrong() {
    let world = World::new("").await;
    for (path, words) in [
        ("heat?metric=noise&minutes=5", "must be reads"),
        ("heat?metric=cpu&minutes=99999999999999999999", "from 1 to 1440"),
        ("schema", "`database` is missing"),
        ("schema?database=%ff", "Invalid database name"),
        ("weather", "no view"),
    ] {
        let answer = view(&world, path).await;
        assert!(answer["error"]["message"].as_str().unwrap().contains(words), "{answer}");
    }
}
