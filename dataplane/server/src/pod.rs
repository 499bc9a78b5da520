use std::future::Future;
use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::Request;
use axum::response::IntoResponse;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectStore;
use parking_lot::Mutex;
use toji_cluster::{Claims, Contact};
use toji_database::Databases;
use toji_env::peers::Peers;
use toji_env::{Audience, Disk, Env, Listener};
use toji_node::Inventory;
use toji_proto::toji::v1::Budget;
use toji_proto::toji::v1::PodStatus;
use toji_proto::toji::v1::control_server::ControlServer;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::service::Routes;
use tower::ServiceExt;

use crate::control::ControlService;
use crate::engine::Engine;
use crate::format::Formats;
use crate::grpc::Port;
use crate::join::Joiner;
use crate::metered_bucket::MeteredBucket;
use crate::metrics::Metrics;
use crate::shedding::Shedder;
use crate::status::{Readiness, Reason};
use crate::{Config, Error, http};

/// How long a stopping pod waits for its calls to finish.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

/// An idle connection takes about a sixth of this.
const MEMORY_PER_CONNECTION: usize = 256 << 10;

pub struct Pod {
    shared: Arc<Shared>,
    env: Env,
    disk: Arc<dyn Disk>,
    claims: Claims,
    peers: Peers,
    addresses: (String, String),
    listeners: Mutex<Option<Listeners>>,
}

struct Listeners {
    public: Listener,
    http: Listener,
    internal: Option<Listener>,
}

/// What a pod's services see of it.
pub(crate) struct Shared {
    pub config: Config,
    pub readiness: Readiness,
    pub contact: Contact,
    pub formats: Formats,
    pub metrics: Metrics,
    pub budget: Mutex<Budget>,
    pub routes: OnceLock<ApiRoutes>,
    engine: OnceLock<Arc<Engine>>,
}

pub(crate) struct ApiRoutes {
    pub grpc: axum::Router,
    pub rest: axum::Router,
}

impl Shared {
    pub fn engine(&self) -> Option<&Arc<Engine>> {
        self.engine.get()
    }

    fn vitals(&self) -> toji_statistics::Vitals {
        let (vitals, budget) = (*self.config.vitals.borrow(), *self.budget.lock());
        toji_statistics::Vitals {
            is_ready: self.readiness.get().is_ok(),
            cores: vitals.load.unwrap_or_default().cores,
            budget_cores: budget.cpu_millis as f64 / 1000.0,
            resident_bytes: vitals.resident_bytes,
            budget_bytes: budget.memory_bytes,
        }
    }

    /// Gives the caches, the memtables and the queries their shares of another amount of memory.
    pub fn set_memory(&self, memory_bytes: usize) -> Result<(), Error> {
        let config = Config { memory_bytes, ..self.config.clone() };
        config.check()?;
        let resize = |engine: &Arc<Engine>| {
            engine.node.resize(config.store_sizes(), config.memtable_bytes());
            engine.store.limit_disk_cache(config.usable_disk_cache_bytes());
            engine.databases.set_memory(config.query_bytes());
        };
        self.engine().into_iter().for_each(resize);
        Ok(())
    }
}

impl Pod {
    /// Opens the ports. Connections to the API wait there until the pod first becomes ready.
    pub async fn bind(
        env: Env,
        disk: Arc<dyn Disk>,
        bucket: Arc<dyn ObjectStore>,
        config: Config,
    ) -> Result<Self, Error> {
        config.check()?;
        let listen = async |address: &str, audience| {
            env.network()
                .listen(address, audience)
                .await
                .map_err(|cause| Error::Listen { address: address.to_owned(), cause })
        };
        let public = listen(&config.listen, Audience::Grpc).await?;
        let http = listen(&config.http_listen, Audience::Http).await?;
        let internal = match &config.membership {
            Some(membership) => Some(listen(&membership.peer_listen, Audience::Peers).await?),
            None => None,
        };
        let peers = Peers::new(env.clone(), config.address());
        let contact = Contact::new(&peers, config.seeds());
        let (routes, engine) = Default::default();
        let bucket = Arc::new(MeteredBucket::new(bucket));
        Ok(Self {
            shared: Arc::new(Shared {
                formats: Formats::new(bucket.clone(), config.newest_format),
                metrics: Metrics::new(env.clone(), MeteredBucket::clone(&bucket)),
                budget: Budget { cpu_millis: 0, memory_bytes: config.memory_bytes as u64 }.into(),
                config,
                readiness: Readiness::new(),
                contact,
                routes,
                engine,
            }),
            addresses: (public.address.clone(), http.address.clone()),
            listeners: Mutex::new(Some(Listeners { public, http, internal })),
            claims: Claims(bucket),
            env,
            disk,
            peers,
        })
    }

    pub fn grpc_address(&self) -> &str {
        &self.addresses.0
    }

    pub fn http_address(&self) -> &str {
        &self.addresses.1
    }

    pub fn status(&self) -> PodStatus {
        self.shared.status()
    }

    /// What the node has in its care, if this pod leads it.
    pub fn inventory(&self) -> Option<Inventory> {
        self.shared.engine()?.node.leader()?.inventory().ok()
    }

    /// Waits, beside [`Self::run`], until the pod takes calls.
    pub async fn ready(&self) -> Databases {
        self.shared.readiness.wait().await;
        self.shared.engine().expect("a ready pod has an engine").databases.clone()
    }

    /// Serves until `stop`, and then goes unready, hands over its leadership and finishes its calls.
    pub fn run<'a>(
        &'a self,
        stop: impl Future<Output = ()> + Send + 'a,
    ) -> BoxFuture<'a, Result<(), Error>> {
        self.run_boxed(Box::pin(stop))
    }

    /// Not generic, so that it is compiled once.
    fn run_boxed<'a>(&'a self, stop: BoxFuture<'a, ()>) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.serve(stop))
    }

    async fn serve(&self, mut stop: BoxFuture<'_, ()>) -> Result<(), Error> {
        let Listeners { public, http, internal } =
            self.listeners.lock().take().expect("a pod runs once");
        let [public, http] = [public, http].map(|listener| {
            let shared = self.shared.clone();
            listener
                .limited(move || shared.budget.lock().memory_bytes as usize / MEMORY_PER_CONNECTION)
        });
        let mut servers = JoinSet::new();
        servers.spawn(http::serve(http, self.shared.clone()).map(drop));
        if let Some(listener) = internal {
            let port = Port { routes: self.internal_routes(), ..Port::default() };
            servers.spawn(port.serve(listener, std::future::pending().boxed()));
        }

        let engine = tokio::select! {
            engine = self.open() => engine?,
            () = &mut stop => return Ok(()),
        };
        let is_alone = self.shared.config.membership.is_none();
        let shedder = (!is_alone).then(|| Arc::new(Shedder::new(self.env.clone())));
        if let Some((shedder, node)) = shedder.clone().zip(Some(engine.node.clone())) {
            servers.spawn(async move { shedder.run(&node).await });
        }
        let (drain, draining) = oneshot::channel::<()>();
        let port = Port {
            routes: engine.api.grpc_routes().prepare(),
            api: Some(engine.api.clone()),
            shedder: shedder.clone(),
            credentials: self.shared.config.credentials.clone(),
            isolation: engine.isolation.clone(),
        };
        let (readiness, mut api) = (self.shared.readiness.clone(), JoinSet::new());
        api.spawn(async move {
            let mut draining = draining.map(drop).boxed();
            tokio::select! {
                () = readiness.wait() => port.serve(public, draining).await,
                () = &mut draining => {}
            }
        });
        let leave = async {
            stop.await;
            self.shared.readiness.set(Err(Reason::Stopping.because("the pod is stopping")));
            engine.node.leave().await;
            drop(drain);
            timeout(DRAIN_LIMIT, api.join_next()).await.ok();
            engine.node.leave().await;
            // A lone pod is the whole instance.
            if is_alone {
                engine.databases.statistics().save().await;
            }
            if is_alone && let Err(error) = self.shared.contact.stop().await {
                tracing::warn!(%error, "the store lacks the latest commits: keep the data folder");
            }
        };
        let result = tokio::select! {
            failure = engine.run(&self.shared.readiness) => Err(failure.into()),
            () = leave => Ok(()),
        };
        engine.stop().await;
        result
    }

    async fn open(&self) -> Result<Arc<Engine>, Error> {
        let Self { shared, env, disk, claims, peers, .. } = self;
        let (config, contact) = (&shared.config, &shared.contact);
        let joiner =
            Joiner { env, config, disk: &**disk, peers, claims, contact, since: env.now() };
        let engine = loop {
            let place = joiner.join(&shared.readiness).await?;
            shared.formats.check(&shared.readiness).await?;
            let (stores, others) = ((disk.clone(), claims.clone()), (peers, contact.clone()));
            let pod = Arc::downgrade(shared);
            let vitals =
                Box::new(move || pod.upgrade().map(|pod| pod.vitals()).unwrap_or_default());
            match Engine::open(env, config, stores, others, place, vitals).await {
                Err(damage)
                    if damage.kind() == ErrorKind::InvalidData && config.peers().len() > 1 =>
                {
                    joiner.give_up_log(&damage, &shared.readiness).await?;
                }
                opened => break opened?,
            }
        };
        shared.routes.get_or_init(|| ApiRoutes {
            grpc: engine.api.grpc_routes().into_axum_router(),
            rest: engine
                .api
                .http_router()
                .merge(toji_console::router(env.clone(), engine.databases.clone())),
        });
        let engine = shared.engine.get_or_init(|| Arc::new(engine)).clone();
        // It may have been told while it was starting.
        shared.set_memory(shared.budget.lock().memory_bytes as usize)?;
        Ok(engine)
    }

    /// The Spanner API is here too, for the calls that other pods forward.
    fn internal_routes(&self) -> Routes {
        let shared = self.shared.clone();
        let forwarded = async move |request: Request| match shared.routes.get() {
            Some(routes) => routes.grpc.clone().oneshot(request).await.into_response(),
            None => tonic::Status::unavailable("the pod is starting").into_http(),
        };
        let own = Routes::new(self.peers.service())
            .add_service(ControlServer::new(ControlService(self.shared.clone())));
        Routes::from(own.into_axum_router().fallback(forwarded)).prepare()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.peers.close();
    }
}
