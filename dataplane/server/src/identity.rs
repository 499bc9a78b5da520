//! What a disk knows of itself, in `identity.json`.

use std::io;

use serde::{Deserialize, Serialize};
use toji_cluster::{Claim, Founding};
use toji_env::{Disk, Env};
use toji_replication::Member;

use crate::Config;

const FILE: &str = "identity.json";
const FORMAT: u32 = 1;

/// It is also what a pod answers when it is greeted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub node: u32,
    pub member: Member,
    pub place: Option<(Founding, Claim)>,
    /// The id under which this disk seeks a new place, once the claim of its old one is over.
    /// A copy of the disk from before cannot then pass for it.
    pub next_id: Option<u64>,
}

impl Identity {
    pub fn new(env: &Env, config: &Config) -> Self {
        let member = Member { id: env.random(), address: config.address().to_owned() };
        Self { format: FORMAT, node: config.node(), member, place: None, next_id: None }
    }

    pub async fn load(env: &Env, disk: &dyn Disk, config: &Config) -> io::Result<Self> {
        let (node, address) = (config.node(), config.address());
        let Some(contents) = disk.read(FILE).await? else {
            if !toji_replication::files(disk).await?.is_empty() {
                return Err(io::Error::other(format!("it has a log, but no {FILE}")));
            }
            let identity = Self::new(env, config);
            return identity.save(disk).await.map(|()| identity);
        };
        let identity = serde_json::from_slice::<Self>(&contents)
            .ok()
            .filter(|identity| identity.format == FORMAT)
            .ok_or_else(|| {
                io::Error::other(format!("{FILE} is damaged, or is from a newer release of Toji"))
            })?;
        let Self { node: own_node, member, .. } = &identity;
        if (*own_node, &*member.address) != (node, address) {
            let owner = format!("it belongs to the pod {:?} of node {own_node}", member.address);
            return Err(io::Error::other(owner));
        }
        Ok(identity)
    }

    pub async fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        let contents = serde_json::to_vec_pretty(self).expect("plain data always encodes");
        disk.replace(FILE, contents.into()).await
    }

    /// This disk as one that has no place.
    pub fn anew(&self) -> Self {
        let member = Member { id: self.next_id.unwrap_or(self.member.id), ..self.member.clone() };
        Self { member, place: None, next_id: None, ..*self }
    }
}
