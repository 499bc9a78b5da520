//! Where in the key space a tree's bytes lie.

use crate::block::Block;
use crate::file::{Place, local_bounds};
use crate::{Error, FileName, Store, Tree, View};

/// A view of more blocks than this is judged by its index alone.
const BLOCKS_READ_WHOLE: usize = 4;

impl Store {
    /// Shows `found` stored keys, each with the stored bytes that it stands for.
    pub async fn weigh(
        &self,
        tree: &Tree,
        found: &mut (dyn FnMut(Vec<u8>, f64) + Send),
    ) -> Result<(), Error> {
        for View { section, database, range, .. } in tree.views() {
            let (start, end) = local_bounds(*database, range);
            let index = self.peek(section.file, section.index).await?;
            let position = |key| index.seek(key, toji_encoding::Timestamp::MAX);
            let positions = position(start)..index.len().min(position(end) + 1);
            for at in positions.clone() {
                let (place, last) = (Place::in_index(&index, at), index.entry(at).key);
                if positions.len() > BLOCKS_READ_WHOLE {
                    if last < end {
                        found(database.key(last), place.length as f64);
                    }
                    continue;
                }
                let block = self.peek(section.file, place).await?;
                let entries = || (0..block.len()).map(|at| block.entry(at));
                let sizes = entries().map(|e| e.key.len() + e.value.map_or(0, <[u8]>::len));
                let packing = place.length as f64 / sizes.clone().sum::<usize>() as f64;
                for (entry, size) in entries().zip(sizes) {
                    if (start..end).contains(&entry.key) {
                        found(database.key(entry.key), size as f64 * packing);
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    /// Leaves the cache to the blocks that clients need.
    async fn peek(&self, file: FileName, place: Place) -> Result<Block, Error> {
        match self.blocks.cached(file, place) {
            Some(block) => Ok(block),
            None => Ok(self.blocks.fetch(file, &[place]).await?.swap_remove(0)),
        }
    }
}
