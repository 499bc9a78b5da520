//! The HTTP port: probes from the pod's first moment, and the REST API once it has an engine.

use std::fmt::Write;
use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::StreamExt;
use toji_env::{Connection, Listener};
use tower::ServiceExt;

use crate::pod::Shared;

pub async fn serve(listener: Listener, pod: Arc<Shared>) -> io::Result<()> {
    let router = Router::new()
        .route("/", get((StatusCode::NOT_IMPLEMENTED, "UNIMPLEMENTED: the console\n")))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .fallback(rest)
        .with_state(pod);
    axum::serve(Accepting(listener), router).await
}

async fn ready(State(pod): State<Arc<Shared>>) -> Response {
    match pod.readiness.get() {
        Ok(()) => "ok\n".into_response(),
        Err(not_ready) => {
            (StatusCode::SERVICE_UNAVAILABLE, not_ready.message + "\n").into_response()
        }
    }
}

async fn metrics(State(pod): State<Arc<Shared>>) -> String {
    let status = pod.status();
    let gauges = [
        ("ready", "Whether this pod takes calls.", status.ready.into()),
        ("leader", "Whether this pod leads its node.", status.leader.into()),
        ("log_term", "The Raft term.", status.term),
        ("log_first_index", "The first entry that the log still holds.", status.first_log_index),
        ("log_applied_index", "The last entry applied.", status.applied_log_index),
        ("splits", "The splits that this node serves.", status.splits.into()),
        ("table_files", "The table files that this node refers to.", status.files.into()),
        (
            "stored_bytes",
            "The size of the file sections that this node refers to.",
            status.stored_bytes,
        ),
        ("memtable_bytes", "The rows that are not in the bucket yet.", status.memtable_bytes),
    ];
    gauges.iter().fold(String::new(), |mut text, (name, help, value)| {
        writeln!(text, "# HELP toji_{name} {help}\n# TYPE toji_{name} gauge\ntoji_{name} {value}")
            .ok();
        text
    })
}

async fn rest(State(pod): State<Arc<Shared>>, request: Request) -> Response {
    match pod.routes.get() {
        Some(routes) => routes.rest.clone().oneshot(request).await.into_response(),
        None => ready(State(pod)).await,
    }
}

struct Accepting(Listener);

impl axum::serve::Listener for Accepting {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        loop {
            if let Some(Ok(connection)) = self.0.connections.next().await {
                return (connection, ());
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
