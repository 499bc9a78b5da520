//! Sequence counters. A pod takes a block at a time in a transaction of its own, so users'
//! transactions never wait for each other over a sequence. Unused counters are simply lost.

use toji_encoding::record;
use toji_schema::{Error, Result, Sequence};

use crate::records::{Own, read_row};
use crate::{Database, Databases};

const BLOCK: i64 = 1000;

impl Databases {
    pub(crate) async fn next_counter(
        &self,
        database: &Database,
        sequence: &Sequence,
    ) -> Result<i64> {
        let mut counters = database.counters.lock().await;
        let block = counters.entry(sequence.tag).or_default();
        if block.is_empty() {
            let key = &Own::Counter(sequence.tag).key(database.id);
            let take_block = self.edit(|mut edit| async move {
                let start = match edit.row(key.clone()).await? {
                    Some(row) => record::decode(&row.value)?,
                    None => sequence.first_counter(),
                };
                let end = start.saturating_add(BLOCK);
                edit.put_key(key.clone(), &end);
                edit.commit().await.and(Ok(start..end))
            });
            *block = take_block.await?;
        }
        block.next().ok_or_else(|| Error::precondition("The sequence has no more values"))
    }

    /// A counter that none given out so far is above.
    pub(crate) async fn last_counter(
        &self,
        database: &Database,
        sequence: &Sequence,
    ) -> Result<Option<i64>> {
        let key = Own::Counter(sequence.tag).key(database.id);
        let row = read_row(&self.0.client, self.now().await?, key).await?;
        row.map(|row| Ok(record::decode::<i64>(&row.value)? - 1)).transpose()
    }
}
