//! Letting go of old versions, and deleting the files that nothing refers to.
//!
//! A sweep opens a new generation in every log, and each reports the files that it refers to.
//! No range moves meanwhile, so no reference is missed on its way between two logs. From then on
//! a file can gain a reference only if it was reported, or is not outdated. All others can go.

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use futures::future::try_join_all;
use toji_encoding::Timestamp;
use toji_env::Instant;
use toji_node::calls::{Expire, Survey};

use crate::head::Head;

impl Head {
    /// `aged_at` is when this head last added to the ages in the directory's history.
    pub(crate) async fn sweep(
        &self,
        aged_at: &mut Instant,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let equipment = &self.equipment;
        let ranges = self.ranges.lock().await;
        self.finish_move().await?;
        let now = self.issuer.stamps(0, false).await?.timestamp;
        let elapsed = std::mem::replace(aged_at, Instant::now()).elapsed();
        let (generation, horizon) = self
            .update(|directory| {
                directory.generation += 1;
                (
                    directory.generation,
                    age(&mut directory.history, now, elapsed, equipment.settings.retention),
                )
            })
            .await?;
        let map = self.client.refresh().await?;
        let survey = Survey { generation };
        let surveys =
            try_join_all(map.nodes.keys().map(|&node| self.client.call(node, &survey))).await?;
        // Another head could have moved a range.
        self.leader.check_lease()?;
        drop(ranges);

        if let Some(horizon) = horizon {
            let oldest_prepared = surveys.iter().filter_map(|survey| survey.oldest_prepared);
            let expire = Expire { horizon: oldest_prepared.fold(horizon, Timestamp::min) };
            try_join_all(map.nodes.keys().map(|&node| self.client.call(node, &expire))).await?;
        }

        let used: BTreeSet<_> = surveys.into_iter().flat_map(|survey| survey.files).collect();
        let mut unused = equipment.store.list().await?;
        unused.retain(|file| {
            file.origin.claim == equipment.claim.number
                && file.origin.is_outdated_in(generation)
                && !used.contains(file)
        });
        if !unused.is_empty() {
            if equipment.claims.latest().await?.as_ref() != Some(&equipment.claim) {
                return Err("this instance no longer holds the claim on its bucket".into());
            }
            tracing::info!(files = unused.len(), "deleting unused table files");
            equipment.store.delete(unused.into_iter().collect()).await?;
        }
        Ok(())
    }
}

/// Adds `now` to the history, and returns a timestamp that is `retention` old both by the oracle
/// and by monotonic time. A jump of the wall clock therefore discards nothing.
fn age(
    history: &mut Vec<(Timestamp, Duration)>,
    now: Timestamp,
    elapsed: Duration,
    retention: Duration,
) -> Option<Timestamp> {
    history.iter_mut().for_each(|(_, age)| *age += elapsed);
    history.push((now, Duration::ZERO));
    let old = history
        .iter()
        .rposition(|&(timestamp, age)| age >= retention && timestamp <= now.minus(retention))?;
    history.drain(..old);
    Some(history[0].0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retention_passes_on_both_clocks() {
        let (mut history, second) = (Vec::new(), Duration::from_secs(1));
        let mut sweep = |now_seconds: u64, elapsed_seconds| {
            let horizon = age(
                &mut history,
                Timestamp(now_seconds * 1_000_000),
                second * elapsed_seconds,
                second * 10,
            );
            horizon.map(|horizon| horizon.0 / 1_000_000)
        };
        assert_eq!(sweep(100, 0), None);
        assert_eq!(sweep(5000, 5), None, "the oracle jumped");
        assert_eq!(sweep(5005, 5), Some(100));
        assert_eq!(sweep(5006, 20), Some(100), "the oracle ran slow");
        assert_eq!(sweep(5015, 1), Some(5005));
    }
}
