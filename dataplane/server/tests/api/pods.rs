//! An instance of two nodes, as six real pods on a simulated network.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use object_store::memory::InMemory;
use toji_api::Api;
use toji_database::{Bound, Databases};
use toji_encoding::{KeyRange, Timestamp};
use toji_env::Env;
use toji_env::simulated::MemoryDisk;
use toji_proto::toji::v1::control_client::ControlClient;
use toji_proto::toji::v1::{GetStatusRequest, MoveRangeRequest};
use toji_server::{Config, Membership, Pod};
use tokio::time::sleep;
use tower::ServiceExt;

use crate::world::{DATABASE, World};

pub const NODES: [[&str; 3]; 2] = [["n1a", "n1b", "n1c"], ["n2a", "n2b", "n2c"]];
const NEW_YEAR_2030: Timestamp = Timestamp(1_893_456_000_000_000);

type Fault = Box<dyn FnOnce(&mut turmoil::Sim<'static>)>;

#[derive(Default)]
pub struct Pods {
    /// For the simulator to carry out between two steps.
    faults: RefCell<Vec<Fault>>,
    /// Those of the first pod.
    databases: RefCell<Option<Databases>>,
    ready: Cell<usize>,
    seeds: Cell<u64>,
    session: RefCell<String>,
}

impl Pods {
    /// Runs a test on a database with this schema, all of it on the first node.
    pub fn test(schema: &'static str, test: impl AsyncFnOnce(&Self) + 'static) {
        let mut sim = turmoil::Builder::new()
            .rng_seed(1)
            .simulation_duration(Duration::from_secs(300))
            .max_message_latency(Duration::from_millis(4))
            .tick_duration(Duration::from_millis(4))
            .tcp_capacity(1 << 16)
            .build();
        let (pods, bucket) = (Rc::new(Self::default()), Arc::new(InMemory::new()));
        for (node, names) in (1..).zip(NODES) {
            for name in names {
                let (pods, bucket, disk) = (pods.clone(), bucket.clone(), MemoryDisk::new(1));
                sim.host(name, move || {
                    pods.clone().serve(node, name, disk.clone(), bucket.clone())
                });
            }
        }
        let own = pods.clone();
        sim.client("client", async move {
            own.until(async || own.ready.get() == 6).await;
            let world = own.at("n1a");
            world.databases.ensure("db", schema).await?;
            own.session.replace(world.new_session(true).await.name);
            test(&own).await;
            Ok(())
        });
        while !sim.step().unwrap() {
            pods.faults.take().into_iter().for_each(|fault| fault(&mut sim));
        }
    }

    fn env(&self) -> Env {
        self.seeds.update(|seed| seed + 1);
        Env::simulated(self.seeds.get(), NEW_YEAR_2030)
    }

    async fn serve(
        self: Rc<Self>,
        node: u32,
        name: &str,
        disk: MemoryDisk,
        bucket: Arc<InMemory>,
    ) -> turmoil::Result {
        let addresses =
            |node: u32| NODES[node as usize - 1].map(|pod| format!("{pod}:9030")).into();
        let mut config = Config::new("0.0.0.0:9010", "0.0.0.0:9020", 256 << 20);
        config.membership = Some(Membership {
            node,
            peer_listen: "0.0.0.0:9030".into(),
            advertise: format!("{name}:9030"),
            peers: addresses(node),
            seeds: addresses(1),
        });
        let pod = Pod::bind(self.env(), Arc::new(disk), bucket, config).await?;
        let note_readiness = async {
            let databases = pod.ready().await;
            if name == "n1a" {
                self.databases.replace(Some(databases));
            }
            self.ready.update(|ready| ready + 1);
        };
        Ok(tokio::join!(pod.run(std::future::pending()), note_readiness).0?)
    }

    async fn until(&self, condition: impl AsyncFn() -> bool) {
        while !condition().await {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// A world whose calls go to this pod, over a new connection.
    pub fn at(&self, pod: &str) -> World {
        let channel = self.env().channel(&format!("{pod}:9010")).unwrap();
        let relay = async move |request: axum::extract::Request| match channel
            .oneshot(request.map(tonic::body::Body::new))
            .await
        {
            Ok(response) => response.into_response(),
            Err(error) => tonic::Status::unavailable(error.to_string()).into_http(),
        };
        let databases = self.databases.borrow().clone().unwrap();
        let config = toji_api::Config { processing_units: Arc::new(|| 2000) };
        World {
            api: Api::new(self.env(), databases.clone(), config),
            databases,
            routes: axum::Router::new().fallback(relay).into(),
            session: self.session.borrow().clone(),
        }
    }

    fn control(&self, pod: &str) -> ControlClient<tonic::transport::Channel> {
        ControlClient::new(self.env().channel(&format!("{pod}:9030")).unwrap())
    }

    /// Moves to the second node the rows of a table whose keys begin with these integers.
    pub async fn move_rows(&self, table: &str, keys: std::ops::Range<i64>) {
        let databases = self.at("n1a").databases;
        let database = databases.snapshot(DATABASE, Bound::Strong).await.unwrap().database;
        let layout = &database.schema.require_table(table).unwrap().layout;
        let [start, end] =
            [keys.start, keys.end].map(|n| layout.stored_key(database.id, &[n.into()]));
        self.move_range(KeyRange::new(start, end), 2).await;
    }

    pub async fn move_range(&self, KeyRange { start, end }: KeyRange, node: u32) {
        self.control("n1a").move_range(MoveRangeRequest { start, end, node }).await.unwrap();
    }

    pub async fn leader(&self, node: usize) -> &'static str {
        loop {
            for pod in NODES[node - 1] {
                let status = self.control(pod).get_status(GetStatusRequest {}).await;
                if status.is_ok_and(|status| status.get_ref().leader) {
                    return pod;
                }
            }
        }
    }

    async fn inflict(&self, fault: impl FnOnce(&mut turmoil::Sim<'static>) + 'static) {
        self.faults.borrow_mut().push(Box::new(fault));
        self.until(async || self.faults.borrow().is_empty()).await;
    }

    pub async fn crash(&self, pod: &'static str) {
        self.inflict(move |sim| sim.crash(pod)).await;
    }

    /// Nothing passes between this pod and the others, and no connection is seen to break.
    pub async fn cut_off(&self, pod: &'static str) {
        let others = NODES.as_flattened().iter().filter(move |&&other| other != pod);
        self.inflict(move |sim| others.for_each(|&other| sim.hold(pod, other))).await;
    }

    /// Crashes every pod at once, and waits until they all serve again.
    pub async fn restart(&self) {
        self.ready.set(0);
        self.inflict(|sim| NODES.as_flattened().iter().for_each(|pod| sim.bounce(*pod))).await;
        self.until(async || self.ready.get() == 6).await;
    }
}
