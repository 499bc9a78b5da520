//! The HTTP port: probes from the pod's first moment, and the REST API and the console's data once
//! it has an engine.
//!
//! The routes that are named here, and the console's files, are open to all, with or without TLS.
//! Any other needs a credential.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_TYPE, HOST};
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
    let router = toji_console::assets()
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

async fn metrics(State(pod): State<Arc<Shared>>) -> Response {
    match pod.metrics.text(&pod).await {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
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
