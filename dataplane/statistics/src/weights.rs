//! Where the stored bytes lie: in which tables, and around which keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::key::{self, DatabaseId};
use toji_env::Instant;
use toji_node::Node;
use toji_storage::Tree;

use crate::pods::Question;
use crate::{Statistics, group_of};

const LANDMARKS: u64 = 1024;
const LANDMARK_BYTES: usize = 64;
/// After weighing, a pod rests for so many times as long as that took.
const REST: u32 = 100;

/// Of what has reached the bucket.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Weights {
    /// Each database's tables and indexes, by tag.
    pub sizes: BTreeMap<DatabaseId, BTreeMap<u32, f64>>,
    /// Stored keys, each with the bytes that lie just before it.
    pub landmarks: Vec<(Bytes, f32)>,
}

#[derive(Default)]
pub(crate) struct Scale(tokio::sync::Mutex<Option<Weighed>>);

struct Weighed {
    trees: Vec<Tree>,
    rest_until: Instant,
    weights: Arc<Weights>,
}

impl Scale {
    pub async fn weigh(&self, node: &Node) -> Option<Arc<Weights>> {
        // Whoever comes while it is weighing goes without, so that callers cannot pile up.
        let mut last = self.0.try_lock().ok()?;
        let (trees, started) = (node.trees(), Instant::now());
        if let Some(last) = last.as_ref().filter(|l| started < l.rest_until || l.trees == trees) {
            return Some(last.weights.clone());
        }
        let step = (trees.iter().map(Tree::bytes).sum::<u64>() / LANDMARKS) as f64;
        let (mut weights, mut since_landmark) = (Weights::default(), 0.0_f64);
        let mut found = |stored: Vec<u8>, bytes: f64| {
            let Some((database, _)) = group_of(&stored) else { return };
            let tag = key::last_tag(&stored[DatabaseId::LENGTH..]).unwrap_or_default();
            *weights.sizes.entry(database).or_default().entry(tag).or_default() += bytes;
            since_landmark += bytes;
            if since_landmark >= step {
                let key = Bytes::copy_from_slice(&stored[..stored.len().min(LANDMARK_BYTES)]);
                weights.landmarks.push((key, std::mem::take(&mut since_landmark) as f32));
            }
        };
        for tree in &trees {
            node.store().weigh(tree, &mut found).await.ok()?;
        }
        let (weights, rest_until) = (Arc::new(weights), Instant::now() + REST * started.elapsed());
        *last = Some(Weighed { trees, rest_until, weights: weights.clone() });
        Some(weights)
    }
}

impl Statistics {
    /// Those of the whole instance, unless some node's cannot be had just now.
    pub async fn weights(&self) -> Option<Weights> {
        let map = self.sources.client.map();
        let answers = self.ask_all(Question::Weigh).await.into_iter();
        let by_node: BTreeMap<_, _> =
            answers.filter_map(|(node, _, answer)| Some((node, answer?.weights?))).collect();
        let mut all = Weights::default();
        for node in map.nodes.values().filter(|node| node.is_used) {
            let Weights { sizes, landmarks } = &**by_node.get(&node.number)?;
            all.landmarks.extend_from_slice(landmarks);
            for (&database, sizes) in sizes {
                let own = all.sizes.entry(database).or_default();
                sizes.iter().for_each(|(&tag, bytes)| *own.entry(tag).or_default() += bytes);
            }
        }
        all.landmarks.sort_by(|a, b| a.0.cmp(&b.0));
        Some(all)
    }
}
