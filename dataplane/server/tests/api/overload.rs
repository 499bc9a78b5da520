//! Clients that take more than their share, over real HTTP/2.

use std::time::Duration;

use futures::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

use crate::pods::Pods;
use crate::world::*;

const SCHEMA: &str = "CREATE TABLE T (Id INT64, S STRING(MAX)) PRIMARY KEY(Id)";
const LARGE: &str = "SELECT REPEAT('x', 500000) FROM UNNEST(GENERATE_ARRAY(1, 200))";

#[test]
fn readers_that_never_read_hold_bounded_memory_and_make_way_for_others() {
    Pods::test(SCHEMA, async |pods| {
        let start = async |world: World| {
            let request = world.sql_request(None, LARGE);
            let mut stream = world.spanner().execute_streaming_sql(request).await?.into_inner();
            stream.message().await.map(|_| stream)
        };
        let hogs = pods.at("n1a");
        let answers = join_all((0..20).map(|_| start(hogs.clone()))).await;
        let (mut stalled, refusals): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(Result::is_ok);
        assert!((4..12).contains(&stalled.len()), "{} were let in", stalled.len());
        refusals.into_iter().for_each(|answer| refused(answer, Code::Unavailable, "large results"));

        let polite = pods.at("n1a");
        assert_eq!(polite.query("SELECT 1").await, "1");
        while start(polite.clone()).await.is_err() {}
        let mut cut_off = stalled.remove(0).unwrap();
        while cut_off.message().await.is_ok_and(|message| !message.unwrap().last) {}
    });
}

#[test]
fn calls_beyond_a_pods_places_are_refused_and_open_transactions_still_commit() {
    Pods::test(SCHEMA, async |pods| {
        let world = pods.at("n1a");
        let holder = world.begin().await;
        holder.sql("INSERT T (Id) VALUES (1)").await.unwrap();
        let crowd = [pods.at("n1a"), pods.at("n1a")];
        let write = async |n: usize| crowd[n % 2].write([upsert("T(Id,S)", "1,a")]).await;
        let commit = async {
            sleep(Duration::from_millis(500)).await;
            holder.commit([]).await.unwrap();
        };
        let (answers, ()) = tokio::join!(join_all((0..1200).map(write)), commit);
        let refusals: Vec<_> = answers.into_iter().filter(Result::is_err).collect();
        assert!((100..600).contains(&refusals.len()), "{} were refused", refusals.len());
        refusals.into_iter().for_each(|answer| refused(answer, Code::Unavailable, "overloaded"));
        assert_eq!(world.query("SELECT S FROM T").await, "a");
    });
}

#[test]
fn idle_connections_make_way_for_new_ones() {
    Pods::test(SCHEMA, async |pods| {
        for port in [9010, 9020] {
            let (network, address) = (pods.env().network().clone(), format!("n1a:{port}"));
            let mut oldest = network.connect(&address).await.unwrap();
            sleep(Duration::from_millis(50)).await;
            let _others = join_all((0..1500).map(|_| network.connect(&address))).await;
            timeout(Duration::from_secs(1), oldest.read_to_end(&mut Vec::new()))
                .await
                .unwrap()
                .ok();
            assert_eq!(pods.at("n1a").query("SELECT 1").await, "1");
        }
    });
}
