//! The services of the Cloud Spanner API, on top of `toji-database`.
//!
//! - `spanner`: sessions, transactions, reads and queries. Start reading there.
//! - `admin`: instances, databases and long-running operations.
//! - `transfer`: Toji's own service, for import and export.
//! - `access`: who may call, and what each method demands.
//! - `rest`: the same services as JSON over HTTP, routed by the protos' own annotations.
//! - `status`: the one place where errors become gRPC statuses.
//!
//! Invariants:
//! - A call may arrive at any pod. Multiplexed sessions, read-only transactions and every token
//!   describe themselves. Only a read-write transaction lives on one pod, and others forward to it.
//! - ABORTED is said only of a transaction that can never commit, since clients then run it again.

mod access;
mod admin;
mod health;
mod json;
mod oversize;
mod rest;
mod spanner;
mod status;
mod time;
mod transfer;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use toji_database::{Databases, limits};
use toji_env::{Env, Instant};
use toji_proto::google::longrunning::operations_server::OperationsServer;
use toji_proto::google::spanner::admin::database::v1::database_admin_server::DatabaseAdminServer;
use toji_proto::google::spanner::admin::instance::v1::instance_admin_server::InstanceAdminServer;
use toji_proto::google::spanner::v1::spanner_server::SpannerServer;
use toji_proto::toji::v1::transfer_server::TransferServer;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;

pub use crate::access::{Credentials, Gate, Guarded};
use crate::oversize::Explained;
pub use crate::rest::{is_address, refusal};
use crate::spanner::{OpenTransactions, PooledSessions};

/// A commit at its limit, with its bytes in base64.
const MAX_MESSAGE_BYTES: usize = limits::COMMIT_BYTES.most / 2 * 3;

const MAX_ADMIN_BYTES: usize = 2 * limits::REQUEST_BYTES.most;

pub type SpannerService = Explained<SpannerServer<Guarded>>;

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
}

impl Deref for Api {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.0
    }
}

impl Api {
    pub fn new(env: Env, databases: Databases, config: Config) -> Self {
        let (transactions, sessions) = Default::default();
        Self(Arc::new(Services {
            started: env.now(),
            env,
            databases,
            config,
            transactions,
            sessions,
        }))
    }

    /// For the public port, and for the internal one, where other pods forward calls.
    pub fn grpc_routes(&self) -> Routes {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(toji_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let public = |builder| {
            json::SERVICES
                .into_iter()
                .chain(["grpc.health.v1.Health"])
                .fold(builder, tonic_reflection::server::Builder::with_service_name)
        };
        let built = "the descriptors were compiled with this program";
        let transfer = TransferServer::new(Guarded(self.clone()));
        self.spanner_routes()
            .add_service(transfer.max_decoding_message_size(self.max_request_bytes()))
            .add_service(HealthServer::new(self.clone()))
            .add_service(public(reflection()).build_v1().expect(built))
            .add_service(public(reflection()).build_v1alpha().expect(built))
    }

    /// The service that takes nearly every call, for a server that wants to reach it directly.
    pub fn spanner_service(&self) -> SpannerService {
        let service = SpannerServer::new(Guarded(self.clone())).accept_compressed(Gzip);
        Explained::new(self, service, SpannerServer::max_decoding_message_size)
    }

    fn max_request_bytes(&self) -> usize {
        MAX_ADMIN_BYTES.max(self.databases.max_commit_bytes() / 2 * 3)
    }

    fn spanner_routes(&self) -> Routes {
        macro_rules! serve {
            ($server:ident) => {
                Explained::new(
                    self,
                    $server::new(Guarded(self.clone())).accept_compressed(Gzip),
                    $server::max_decoding_message_size,
                )
            };
        }
        Routes::new(self.spanner_service())
            .add_service(serve!(DatabaseAdminServer))
            .add_service(serve!(InstanceAdminServer))
            .add_service(serve!(OperationsServer))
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
            futures::join!(sweep, api.databases.run());
        }
    }
}
