use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Timestamp, record};
use toji_env::{Env, Instant};
use toji_node::Leader;
use toji_replication::Member;
use toji_storage::Store;
use toji_txn::{Client, Life, Map};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep_until, timeout};

use crate::directory::{Directory, Founding, PINS_REGISTER, Pins, REGISTER};
use crate::echo::Echo;
use crate::oracle::Issuer;
use crate::placement::{Observations, Placements, Policy, SplitStatus};
use crate::{Claim, Claims, Error};

const PUBLISHING_LIMIT: Duration = Duration::from_millis(100);
const TELL_TIME_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// How long the outcomes of commits are kept, and old versions unless a database asks for more.
    pub retention: Duration,
    /// While there are writes.
    pub checkpoint_every: Duration,
    pub sweep_every: Duration,
    pub placement: Policy,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retention: Duration::from_secs(3600),
            checkpoint_every: Duration::from_secs(60),
            sweep_every: Duration::from_secs(300),
            placement: Policy::default(),
        }
    }
}

/// What a pod has ready for when it becomes the head.
#[derive(Clone)]
pub struct Equipment {
    pub env: Env,
    pub settings: Settings,
    pub store: Store,
    pub claims: Claims,
    pub claim: Claim,
    pub echo: Arc<Echo>,
    pub placed: Arc<Placements>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Map { known_version: Option<u64> },
    Found { number: u32, founders: Option<Vec<Member>> },
    Resize { nodes: u32, processing_units: u32 },
    Move { range: KeyRange, number: u32 },
    Splits(KeyRange),
    Pin(Vec<(Bytes, Timestamp)>),
    Stop,
    TakeImage { id: u64, database: DatabaseId, at: Timestamp },
    GraftImage { id: u64, database: DatabaseId },
}

/// The map is left out only when the asker has it already.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub map: Option<Arc<Map>>,
    pub founding: Option<(Founding, Claim)>,
    pub splits: Vec<SplitStatus>,
    pub image_bytes: u64,
}

/// It lasts for one tenure of the first node's leader.
pub struct Head {
    pub(crate) equipment: Equipment,
    pub(crate) leader: Arc<Leader>,
    pub(crate) client: Client,
    pub(crate) issuer: Issuer,
    directory: watch::Sender<Arc<Directory>>,
    pins: watch::Sender<Arc<Pins>>,
    one_update: Mutex<()>,
    /// Held by whoever needs ranges to stay where they are, or moves one.
    pub(crate) ranges: Mutex<Observations>,
}

impl Head {
    pub async fn new(
        equipment: Equipment,
        leader: Arc<Leader>,
        client: Client,
        addresses: Arc<[Arc<str>]>,
    ) -> Result<Self, toji_encoding::Error> {
        let is_alone = addresses.len() == 1;
        let directory = leader
            .register(REGISTER)
            .map_or(Ok(Directory::new(addresses)), |bytes| record::decode(&bytes))?;
        let pins =
            leader.register(PINS_REGISTER).map(|bytes| record::decode(&bytes)).transpose()?;
        let (recalled, is_halted) =
            (equipment.echo.recall().await, directory.map.life != Life::Serving);
        let issuer =
            Issuer::new(equipment.env.clone(), leader.clone(), recalled, is_alone, is_halted)?;
        client.learn(directory.map.clone());
        Ok(Self {
            equipment,
            leader,
            client,
            issuer,
            directory: watch::Sender::new(Arc::new(directory)),
            pins: watch::Sender::new(pins.unwrap_or_default()),
            one_update: Mutex::new(()),
            ranges: Mutex::new(Observations::new()),
        })
    }

    /// It returns only when the tenure is over.
    pub async fn run(&self) {
        let tell_time = async {
            loop {
                self.equipment.echo.tell(self.issuer.glance()).await;
                tokio::time::sleep(TELL_TIME_EVERY).await;
            }
        };
        tokio::select! {
            _ = self.issuer.reserve() => {}
            () = self.place_forever() => {}
            never = tell_time => never,
            () = self.checkpoint_and_sweep() => {}
        }
    }

    async fn checkpoint_and_sweep(&self) {
        let Settings { checkpoint_every, sweep_every, .. } = self.equipment.settings;
        let mut aged_at = Instant::now();
        // A server that only ever runs for a minute must sweep too.
        let mut next_sweep = aged_at + sweep_every / 10;
        loop {
            sleep_until(next_sweep.min(Instant::now() + checkpoint_every)).await;
            let (map, sweeps) = (self.directory().map.clone(), Instant::now() >= next_sweep);
            if sweeps {
                next_sweep = Instant::now() + sweep_every;
            }
            let result = match map.life {
                Life::Serving if sweeps => self.sweep(&mut aged_at).await,
                Life::Serving if map.checkpoint < Some(self.issuer.last_commit()) => {
                    let _ranges = self.ranges.lock().await;
                    self.checkpoint().await.map(drop)
                }
                _ => Ok(()),
            };
            if let Err(error) = result {
                tracing::warn!(%error, "a checkpoint or a sweep was given up");
            }
        }
    }

    pub async fn answer(&self, question: Question) -> Result<Answer, Error> {
        let mut answer = Answer::default();
        let mut known = None;
        match question {
            Question::Map { known_version } => {
                known = known_version;
                // Whoever met a frozen range then hears of its new owner at once.
                let mut directory = self.directory.subscribe();
                let is_news = |directory: &Arc<Directory>| {
                    Some(directory.map.version) != known
                        || directory.moving.as_ref().is_none_or(|moving| moving.is_published)
                };
                timeout(PUBLISHING_LIMIT, directory.wait_for(is_news)).await.map(drop).ok();
            }
            Question::Found { number, founders } => {
                let founding = self.update(|directory| directory.found(number, founders)).await??;
                answer.founding = founding.map(|founding| (founding, self.equipment.claim.clone()));
            }
            Question::Resize { nodes: 0, .. } => {
                return Err(Error::Refused("an instance has at least one node".into()));
            }
            Question::Resize { nodes, processing_units } => {
                let resize = |directory: &mut Directory| {
                    directory.size = Some(nodes);
                    if directory.map.processing_units != processing_units {
                        directory.change_map(|map| map.processing_units = processing_units);
                    }
                };
                self.update(resize).await?;
            }
            Question::Splits(within) => answer.splits = self.list_splits(&within).await?,
            Question::Pin(pins) => {
                let _turn = self.one_update.lock().await;
                let pins = self.pins().with(pins, self.equipment.env.wall_clock())?;
                self.leader.set_register(PINS_REGISTER, record::encode(&pins).into()).await?;
                self.pins.send_replace(Arc::new(pins));
            }
            Question::TakeImage { id, database, at } => {
                answer.image_bytes = self.take_image(id, database, at).await?
            }
            Question::GraftImage { id, database } => self.graft_image(id, database).await?,
            Question::Stop => self.stop().await?,
            Question::Move { range, number } => self.move_on_command(range, number).await?,
        }
        answer.map = Some(self.directory().map.clone()).filter(|map| Some(map.version) != known);
        self.leader.check_lease()?;
        Ok(answer)
    }

    pub(crate) fn directory(&self) -> Arc<Directory> {
        self.directory.borrow().clone()
    }

    pub(crate) fn pins(&self) -> Arc<Pins> {
        self.pins.borrow().clone()
    }

    pub(crate) async fn update<T>(
        &self,
        change: impl FnOnce(&mut Directory) -> T,
    ) -> Result<T, Error> {
        let _turn = self.one_update.lock().await;
        let old = self.directory();
        let mut new = Directory::clone(&old);
        let result = change(&mut new);
        if new != *old {
            self.leader.set_register(REGISTER, record::encode(&new).into()).await?;
            self.client.learn(new.map.clone());
            self.directory.send_replace(Arc::new(new));
        }
        Ok(result)
    }
}
