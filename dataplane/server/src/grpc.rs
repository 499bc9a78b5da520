//! A gRPC port. It stands on hyper itself, so that Spanner's calls skip the router and layers of
//! tonic's server, and so that each connection can be shed by itself.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use toji_api::{Api, Credentials, Gate, Turnstile};
use toji_env::{Connection, Listener};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::service::Routes;
use tower::Service;

use crate::isolation::Isolation;
use crate::shedding::Shedder;

const SPANNER_PATH: &str = "/google.spanner.v1.Spanner/";
/// A probe, which needs no credential.
const HEALTH_PATH: &str = "/grpc.health.v1.Health/Check";
const WINDOW_BYTES: u32 = 4 << 20;
/// Further calls wait in their client, which costs the pod nothing.
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
/// Clients come straight back from a refusal, so a pod that is cut off lets them wait for it.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);
/// The calls on such a pod are ended after this, for their clients to send them to another.
const CUT_OFF_GRACE: Duration = Duration::from_millis(300);

#[derive(Clone, Default)]
pub struct Port {
    pub routes: Routes,
    /// Its `Spanner` service gets its calls without the router.
    pub api: Option<Api>,
    pub shedder: Option<Arc<Shedder>>,
    /// Who may call, unless anyone who can connect may.
    pub credentials: Option<watch::Receiver<Credentials>>,
    pub isolation: Isolation,
}

impl Port {
    /// Serves until `stop`, and then until the calls under way have finished.
    pub async fn serve(self, mut listener: Listener, mut stop: BoxFuture<'static, ()>) {
        let (stopping, mut connections) = (watch::Sender::new(()), JoinSet::new());
        loop {
            tokio::select! {
                Some(accepted) = listener.connections.next() => {
                    let Ok(connection) = accepted else { continue };
                    connections.spawn(self.clone().serve_connection(connection, stopping.subscribe()));
                }
                Some(_) = connections.join_next() => {}
                () = &mut stop => break,
            }
        }
        drop((listener, stopping));
        connections.join_all().await;
    }

    async fn serve_connection(self, connection: Connection, mut stopping: watch::Receiver<()>) {
        let refuses = timeout(REFUSAL_DELAY, self.isolation.ends()).await.is_err();
        let has_refused = Notify::new();
        let tally = self.shedder.as_ref().map(|shedder| shedder.add_connection());
        let shed = async {
            match self.shedder.as_ref().zip(tally.as_ref()) {
                Some((shedder, tally)) => shedder.until_shed(tally).await,
                None => std::future::pending().await,
            }
        };
        let gate = self.credentials.map(|all| Gate::new(all, connection.client_names()));
        let spanner = self.api.as_ref().map(|api| api.spanner_service(Some(connection.closer())));
        let dispatch = |mut request: hyper::Request<Incoming>| {
            let admitted = match &gate {
                _ if refuses => {
                    has_refused.notify_one();
                    Err(Isolation::refusal())
                }
                Some(gate) if request.uri().path() != HEALTH_PATH => gate.admit(&mut request),
                _ => Ok(()),
            };
            if let Err(refusal) = admitted {
                return futures::future::ok(refusal.into_http()).boxed();
            }
            match &spanner {
                Some(spanner) if request.uri().path().starts_with(SPANNER_PATH) => {
                    tally.iter().for_each(|tally| tally.count_call());
                    spanner.clone().call(request)
                }
                _ => self.routes.clone().call(request).boxed(),
            }
        };
        let served = Builder::new(Spawner(self.api.as_ref().map(|api| api.turnstile().clone())))
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(30))
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(4 * WINDOW_BYTES)
            .max_frame_size(1 << 20)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(connection), service_fn(dispatch));
        let mut served = std::pin::pin!(served);
        let cut_off = async {
            if refuses {
                tokio::select! {
                    () = has_refused.notified() => {}
                    () = self.isolation.ends() => {}
                }
            } else {
                self.isolation.begins().await;
            }
        };
        let to_the_end = async {
            tokio::select! {
                biased;
                _ = &mut served => return,
                _ = stopping.changed() => {}
                () = shed => {}
                () = cut_off => {}
            }
            served.as_mut().graceful_shutdown();
            let stranded = async {
                self.isolation.begins().await;
                sleep(CUT_OFF_GRACE).await;
            };
            tokio::select! {
                _ = served => {}
                () = stranded => {}
            }
        };
        // Closing the connection is what ends a revoked credential's streams.
        let revoked = async {
            gate.as_ref()?.until_any_is_revoked().await;
            Some(())
        };
        tokio::select! {
            biased;
            () = to_the_end => {}
            Some(()) = revoked => {}
        }
    }
}

/// Clients' calls take turns. Those of other pods do not.
#[derive(Clone)]
struct Spawner(Option<Turnstile>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, call: F) {
        match &self.0 {
            Some(turnstile) => tokio::spawn(turnstile.pace(call)),
            None => tokio::spawn(call),
        };
    }
}
