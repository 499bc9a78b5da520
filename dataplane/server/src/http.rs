//! The HTTP port: probes from the pod's first moment, and the REST API once it has an engine.
//!
//! The routes that are named here are open to all, with or without TLS. Any other needs a credential.

use std::fmt::Write;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, HOST};
use axum::middleware::map_request_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::IncomingStream;
use futures::StreamExt;
use toji_api::{Credentials, Gate};
use toji_env::{Connection, Listener};
use tokio::sync::watch;
use tonic::Status;
use tower::ServiceExt;

use crate::isolation::Isolation;
use crate::pod::Shared;

pub async fn serve(listener: Listener, pod: Arc<Shared>) -> io::Result<()> {
    let is_loopback = listener.address.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback());
    let is_for_this_machine = is_loopback && pod.config.credentials.is_none();
    let router = Router::new()
        .route("/", get((StatusCode::NOT_IMPLEMENTED, "UNIMPLEMENTED: the console\n")))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .fallback(rest)
        .layer(map_request_with_state(is_for_this_machine, refuse_borrowed_names))
        .with_state(pod.clone());
    let service = router.into_make_service_with_connect_info::<Visitor>();
    axum::serve(Accepting(listener, pod), service).await
}

/// A web page can point its own name at loopback, and its GET requests then look like anyone's.
async fn refuse_borrowed_names(
    State(is_for_this_machine): State<bool>,
    request: Request,
) -> Result<Request, Response> {
    let host = request.headers().get(HOST).map(|host| host.to_str().unwrap_or_default());
    if is_for_this_machine && !host.is_none_or(toji_api::is_address) {
        let message = "Without TLS, this server answers only by its address or as localhost";
        return Err(toji_api::refusal(Status::permission_denied(message)));
    }
    Ok(request)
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
    let (vitals, budget) = (status.vitals.unwrap_or_default(), status.budget.unwrap_or_default());
    let load = vitals.load.unwrap_or_default();
    let pressure = [
        ("cpu_cores", "The CPU used in the last ten seconds.", load.cores),
        ("cpu_budget_cores", "This pod's share of CPU.", budget.cpu_millis as f64 / 1000.0),
        ("cpu_throttled_ratio", "How often it reached its CPU limit.", load.throttled),
        ("queue_seconds", "The median wait of work that is ready.", load.queue_seconds),
        ("memory_resident_bytes", "The memory in use.", vitals.resident_bytes as f64),
        ("memory_budget_bytes", "The memory that it may use.", budget.memory_bytes as f64),
    ];
    let gauges = gauges.map(|(name, help, value)| (name, help, value as f64));
    gauges.iter().chain(&pressure).fold(String::new(), |mut text, (name, help, value)| {
        writeln!(text, "# HELP toji_{name} {help}\n# TYPE toji_{name} gauge\ntoji_{name} {value}")
            .ok();
        text
    })
}

async fn rest(
    State(pod): State<Arc<Shared>>,
    ConnectInfo(Visitor(gate)): ConnectInfo<Visitor>,
    mut request: Request,
) -> Response {
    if let Some(gate) = gate {
        if let Err(refusal) = gate.admit(&mut request) {
            return toji_api::refusal(refusal);
        }
        request.extensions_mut().insert(gate);
    }
    let Some((routes, engine)) = pod.routes.get().zip(pod.engine()) else {
        return ready(State(pod)).await;
    };
    tokio::select! {
        biased;
        () = engine.isolation.begins() => {
            ([(CONNECTION, "close")], toji_api::refusal(Isolation::refusal())).into_response()
        }
        response = routes.rest.clone().oneshot(request) => response.into_response(),
    }
}

/// A connection's gate, where there are credentials.
#[derive(Clone)]
struct Visitor(Option<Arc<Gate>>);

impl Connected<IncomingStream<'_, Accepting>> for Visitor {
    fn connect_info(stream: IncomingStream<'_, Accepting>) -> Self {
        let (credentials, names) = (stream.remote_addr().clone(), stream.io().client_names());
        Self(credentials.map(|all| Arc::new(Gate::new(all, names))))
    }
}

struct Accepting(Listener, Arc<Shared>);

impl axum::serve::Listener for Accepting {
    type Io = Connection;
    type Addr = Option<watch::Receiver<Credentials>>;

    async fn accept(&mut self) -> (Connection, Self::Addr) {
        loop {
            if let Some(Ok(connection)) = self.0.connections.next().await {
                return (connection, self.1.config.credentials.clone());
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        Ok(None)
    }
}
