//! An instance of two nodes, as six real pods on a simulated network.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use object_store::memory::InMemory;
use toji_api::Api;
use toji_database::{Bound, Databases};
use toji_encoding::{KeyRange, Timestamp};
use toji_env::simulated::{MemoryDisk, Simulation, Switch, WallClock};
use toji_env::{Disk, Env};
use toji_proto::toji::v1::control_client::ControlClient;
use toji_proto::toji::v1::{GetStatusRequest, MoveRangeRequest};
use toji_server::{Config, Membership, Pod};
use tokio::time::sleep;
use tower::ServiceExt;

use crate::world::{DATABASE, World};

pub const NODES: [[&str; 3]; 2] = [["n1a", "n1b", "n1c"], ["n2a", "n2b", "n2c"]];
const TICK: Duration = Duration::from_millis(4);
const NEW_YEAR_2030: Timestamp = Timestamp(1_893_456_000_000_000);

type Fault = Box<dyn FnOnce(&Rc<Pods>, &mut Simulation)>;

pub struct Pods {
    pub bucket: Arc<InMemory>,
    switch: Switch,
    disks: BTreeMap<&'static str, MemoryDisk>,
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
        let mut sim = Simulation::new(1, TICK, TICK);
        let (bucket, faults, databases, ready, seeds, session) = Default::default();
        let disks = NODES.as_flattened().iter().map(|&name| (name, MemoryDisk::new(1))).collect();
        let switch = sim.switch.clone();
        let pods =
            Rc::new(Self { bucket, switch, disks, faults, databases, ready, seeds, session });
        pods.start(&mut sim);
        let own = pods.clone();
        let client = sim.spawn("client", async move {
            own.until(async || own.ready.get() == 6).await;
            let world = own.at("n1a");
            world.databases.ensure("db", schema).await.unwrap();
            own.session.replace(world.new_session(true).await.name);
            test(&own).await;
        });
        while !client.is_finished() {
            assert!(sim.elapsed() < Duration::from_secs(300), "the test is stuck");
            sim.step();
            pods.faults.take().into_iter().for_each(|fault| fault(&pods, &mut sim));
        }
    }

    fn start(self: &Rc<Self>, sim: &mut Simulation) {
        for (node, names) in (1..).zip(NODES) {
            for name in names {
                sim.crash(name);
                sim.spawn(name, self.clone().serve(node, name));
            }
        }
    }

    fn env_of(&self, machine: &'static str) -> Env {
        let clock = WallClock::default();
        clock.set(NEW_YEAR_2030);
        self.seeds.update(|seed| seed + 1);
        self.switch.env(machine, self.seeds.get(), clock)
    }

    pub fn env(&self) -> Env {
        self.env_of("client")
    }

    async fn serve(self: Rc<Self>, node: u32, name: &'static str) {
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
        let disk = Arc::new(self.disks[name].clone());
        let pod = Pod::bind(self.env_of(name), disk, self.bucket.clone(), config).await.unwrap();
        let note_readiness = async {
            let databases = pod.ready().await;
            if name == "n1a" {
                self.databases.replace(Some(databases));
            }
            self.ready.update(|ready| ready + 1);
        };
        tokio::join!(pod.run(std::future::pending()), note_readiness).0.unwrap();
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

    pub async fn move_range(&self, range: KeyRange, node: u32) {
        self.try_to_move(range, node).await.unwrap();
    }

    pub async fn try_to_move(
        &self,
        KeyRange { start, end }: KeyRange,
        node: u32,
    ) -> tonic::Result<()> {
        self.control("n1a").move_range(MoveRangeRequest { start, end, node }).await.map(drop)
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

    /// Returns within a tick of a pod's disk holding more than this in all.
    pub async fn until_disk_holds(&self, pod: &str, bytes: usize) {
        loop {
            let (disk, mut held) = (&self.disks[pod], 0);
            for name in disk.list().await.unwrap() {
                held += disk.read(&name).await.unwrap().unwrap_or_default().len();
            }
            if held > bytes {
                return;
            }
            sleep(TICK).await;
        }
    }

    async fn inflict(&self, fault: impl FnOnce(&Rc<Self>, &mut Simulation) + 'static) {
        self.faults.borrow_mut().push(Box::new(fault));
        self.until(async || self.faults.borrow().is_empty()).await;
    }

    pub async fn crash(&self, pod: &'static str) {
        self.inflict(move |_, sim| sim.crash(pod)).await;
    }

    /// Nothing passes between this pod and the others, and no connection is seen to break.
    pub async fn cut_off(&self, pod: &'static str) {
        let others = NODES.as_flattened().iter().filter(move |&&other| other != pod);
        others.for_each(|other| {
            [(pod, *other), (other, pod)].iter().for_each(|(from, to)| self.switch.cut(from, to))
        });
    }

    /// Crashes every pod at once, and waits until they all serve again.
    pub async fn restart(&self) {
        self.ready.set(0);
        self.inflict(Self::start).await;
        self.until(async || self.ready.get() == 6).await;
    }
}
