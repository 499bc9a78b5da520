use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::world::{DATABASE, INSTANCE, World};

async fn send(world: &World, line: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
    let (verb, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(verb).uri(format!("/v1/{path}"));
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = world
        .api
        .http_router()
        .oneshot(request.body(Body::from(body.to_owned())).unwrap())
        .await
        .unwrap();
    let status = response.status().as_u16();
    (
        status,
        serde_json::from_slice(&to_bytes(response.into_body(), usize::MAX).await.unwrap()).unwrap(),
    )
}

async fn call(world: &World, line: &str, body: Value) -> Value {
    let (status, answer) = send(world, line, &[], &body.to_string()).await;
    assert_eq!(status, 200, "{answer}");
    answer
}

#[tokio::test(start_paused = true)]
async fn the_services_are_served_as_json() {
    let world = World::new("").await;
    let ddl = json!({"statements": ["CREATE TABLE T (Id INT64, B BYTES(9)) PRIMARY KEY(Id)"]});
    let operation = call(&world, &format!("PATCH {DATABASE}/ddl?alt=json"), ddl).await;
    let polled =
        call(&world, &format!("GET {}", operation["name"].as_str().unwrap()), json!({})).await;
    assert_eq!(
        (&polled["done"], &polled["metadata"]["database"]),
        (&json!(true), &json!(DATABASE))
    );

    let line = format!("PATCH {DATABASE}?updateMask=enable_drop_protection");
    call(&world, &line, json!({"enableDropProtection": true})).await;
    let listed = call(
        &world,
        &format!("GET {INSTANCE}/databases?pageSize=5&$alt=json;enum-encoding=int"),
        json!({}),
    )
    .await;
    assert_eq!(
        (&listed["databases"][0]["state"], &listed["databases"][0]["enableDropProtection"]),
        (&json!(2), &json!(true))
    );

    let session = &world.session;
    let insert =
        json!({"insert": {"table": "T", "columns": ["Id", "B"], "values": [["1", "AQ=="]]}});
    let commit = json!({"singleUseTransaction": {"readWrite": {}}, "mutations": [insert]});
    call(&world, &format!("POST {session}:commit"), commit).await;
    let query = json!({"sql": "SELECT * FROM T WHERE Id = @id", "params": {"id": "1"}});
    assert_eq!(
        call(&world, &format!("POST {session}:executeSql"), query.clone()).await["rows"],
        json!([["1", "AQ=="]])
    );
    assert_eq!(
        call(&world, &format!("POST {session}:executeStreamingSql"), query).await[0]["values"],
        json!(["1", "AQ=="])
    );
}

#[tokio::test(start_paused = true)]
async fn errors_have_googles_form() {
    let world = World::new("").await;
    let (status, answer) = send(&world, &format!("GET {DATABASE}x"), &[], "").await;
    assert_eq!((status, &answer["error"]["status"]), (404, &json!("NOT_FOUND")));
    assert_eq!(answer["error"]["details"][0]["resourceName"], format!("{DATABASE}x"));
    let execute = format!("POST {}:executeSql", world.session);
    for body in ["{", "[]", r#"{"sequel": ""}"#] {
        assert_eq!(send(&world, &execute, &[], body).await.0, 400, "{body}");
    }
    assert_eq!(send(&world, "GET nothing", &[], "").await.0, 404);
}

#[tokio::test(start_paused = true)]
async fn a_page_from_another_origin_is_refused() {
    let world = World::new("").await;
    for (headers, expected) in [
        (&[("host", "game:9020")][..], 200),
        (&[("host", "localhost:9020"), ("origin", "http://localhost:9020")], 200),
        (&[("host", "localhost:9020"), ("origin", "http://localhost:8000")], 403),
        (&[("host", "127.0.0.1:9020"), ("origin", "null")], 403),
        (&[("host", "127.0.0.1:9020"), ("sec-fetch-site", "cross-site")], 403),
        (&[("host", "rebound.example:9020"), ("origin", "http://rebound.example:9020")], 403),
    ] {
        assert_eq!(
            send(&world, &format!("POST {DATABASE}/sessions"), headers, "{}").await.0,
            expected,
            "{headers:?}"
        );
    }
}
