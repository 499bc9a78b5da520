//! The services of the Cloud Spanner API, on top of `toji-database`.
//!
//! - `spanner`: sessions, transactions, reads and queries. Start reading there.
//! - `admin`: instances, databases and long-running operations.
//! - `transfer`: Toji's own service, for import and export.
//! - `access`: who may call, and what each method demands.
//! - `admission`: how a pod shares out its CPU and memory, and what it refuses.
//! - `rest`: the same services as JSON over HTTP, routed by the protos' own annotations.
//! - `requests`: the metrics of calls.
//! - `status`: the one place where errors become gRPC statuses.
//!
//! Invariants:
//! - A call may arrive at any pod. Multiplexed sessions, read-only transactions and every token
//!   describe themselves. Only a read-write transaction lives on one pod, and others forward to it.
//! - ABORTED is said only of a transaction that can never commit, since clients then run it again.

mod access;
mod admin;
mod admission;
mod health;
mod json;
mod reflection;
mod requests;
mod rest;
mod spanner;
mod status;
mod time;
mod transfer;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use toji_database::{Databases, limits};
use toji_env::{Closer, Env, Instant};
use toji_proto::google::longrunning::operations_server::OperationsServer;
use toji_proto::google::spanner::admin::database::v1::database_admin_server::DatabaseAdminServer;
use toji_proto::google::spanner::admin::instance::v1::instance_admin_server::InstanceAdminServer;
use toji_proto::google::spanner::v1::spanner_server::SpannerServer;
use toji_proto::toji::v1::transfer_server::TransferServer;
use tokio::task::JoinSet;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;

pub use crate::access::{Credential, Credentials, Gate, Guarded};
pub use crate::admission::Turnstile;
use crate::admission::{Admission, Intake};
pub use crate::requests::Requests;
pub use crate::rest::{is_address, refusal, refuse_other_origins};
use crate::spanner::{OpenTransactions, PooledSessions};
pub use crate::status::to_status;

/// A commit at its limit, with its bytes in base64.
const MAX_MESSAGE_BYTES: usize = limits::COMMIT_BYTES.most / 2 * 3;

const MAX_ADMIN_BYTES: usize = 2 * limits::REQUEST_BYTES.most;

pub type SpannerService = Intake<SpannerServer<Guarded>>;

pub struct Config {
    /// The instance's present size.
    pub processing_units: Arc<dyn Fn() -> u32 + Send + Sync>,
}

/// One pod's services.
#[derive(Clone)]
pub struct Api(Arc<Services>);

pub struct Services {
    env: Env,
    started: Instant,
    databases: Databases,
    config: Config,
    transactions: OpenTransactions,
    sessions: PooledSessions,
    admission: Admission,
    pub requests: Arc<Requests>,
}

impl Deref for Api {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.0
    }
}

/// The intake holds each request to its own limit.
macro_rules! serve {
    ($api:ident, $server:ident) => {{
        let service = $server::new(Guarded($api.clone())).accept_compressed(Gzip);
        Intake {
            api: $api.clone(),
            service: service.max_decoding_message_size(usize::MAX),
            closer: None,
        }
    }};
}

impl Api {
    pub fn new(env: Env, databases: Databases, config: Config) -> Self {
        let (transactions, sessions) = Default::default();
        Self(Arc::new(Services {
            started: env.now(),
            admission: Admission::new(databases.clone()),
            env,
            databases,
            config,
            transactions,
            sessions,
            requests: Arc::new(Requests::new()),
        }))
    }

    /// For the public port, and for the internal one, where other pods forward calls.
    pub fn grpc_routes(&self) -> Routes {
        let transfer = TransferServer::new(Guarded(self.clone()));
        let routes = self
            .spanner_routes()
            .add_service(transfer.max_decoding_message_size(self.max_request_bytes()))
            .add_service(HealthServer::new(self.clone()));
        reflection::add_to(routes)
    }

    /// The service that takes nearly every call, for a connection that wants to reach it directly.
    pub fn spanner_service(&self, closer: Option<Closer>) -> SpannerService {
        Intake { closer, ..serve!(self, SpannerServer) }
    }

    /// It turns while [`Self::run`] is running.
    pub fn turnstile(&self) -> &Turnstile {
        &self.admission.turnstile
    }

    fn max_request_bytes(&self) -> usize {
        MAX_ADMIN_BYTES.max(self.databases.max_commit_bytes() / 2 * 3)
    }

    fn spanner_routes(&self) -> Routes {
        Routes::new(self.spanner_service(None))
            .add_service(serve!(self, DatabaseAdminServer))
            .add_service(serve!(self, InstanceAdminServer))
            .add_service(serve!(self, OperationsServer))
    }

    /// The REST form of the services, under `/v1/`.
    pub fn http_router(&self) -> axum::Router {
        rest::router(self.spanner_routes(), self.clone())
    }

    /// The pod's background work, which never ends.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        let api = self.clone();
        async move {
            let sweep = async {
                loop {
                    api.env.sleep(Duration::from_millis(500)).await;
                    api.transactions.abort_idle(api.env.now());
                    api.sessions.forget_idle(api.env.now());
                }
            };
            // A task of its own, since it yields at every turn.
            let (mut turning, turnstile) = (JoinSet::new(), api.turnstile().clone());
            turning.spawn(async move { turnstile.run().await });
            futures::join!(sweep, api.databases.run());
        }
    }
}
