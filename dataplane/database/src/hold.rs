//! Keeping one timestamp readable past the database's retention, for as long as an export lasts.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_encoding::key::DatabaseId;
use toji_schema::Result;
use toji_txn::Keep;

use crate::error::too_old;
use crate::records::{Kind, Record};
use crate::{Databases, Page};

/// A hold that is not renewed for so long is let go.
const LEASE: Duration = Duration::from_secs(10 * 60);

#[derive(Serialize, Deserialize)]
struct Hold {
    name: String,
    database: DatabaseId,
    expires: Timestamp,
}

impl Record for Hold {
    const KIND: Kind = Kind::Hold;
}

impl Databases {
    /// Begins or renews a hold.
    pub async fn hold(&self, database: &str, timestamp: Timestamp) -> Result<()> {
        let info = &self.database_info(database).await?;
        let name = &format!("hold-{}-{}", info.id.0, timestamp.0);
        self.edit(|mut edit| async move {
            let (now, database) = (edit.began(), info.id);
            if edit.get::<Hold>(name).await?.is_none() && timestamp < info.earliest_version(now) {
                return Err(too_old(info.earliest_version(now)));
            }
            edit.put(name, &Hold { name: name.clone(), database, expires: now.plus(LEASE) });
            edit.put_key(Keep::key(database, name), &Keep::Since(timestamp));
            edit.commit().await.map(drop)
        })
        .await
    }

    /// Lets go of the holds that have run out at `now`.
    pub(crate) async fn expire_holds(&self, now: Timestamp) -> Result<()> {
        let is_over = |hold: &Hold| hold.expires <= now;
        let all = Page { after: "", size: usize::MAX };
        for Hold { name, database, .. } in &self.list("", all, is_over).await? {
            self.edit(|mut edit| async move {
                // It may just have been renewed.
                if edit.get(name).await?.as_ref().is_some_and(is_over) {
                    edit.delete(Hold::key(name));
                    edit.delete(Keep::key(*database, name));
                }
                edit.commit().await
            })
            .await?;
        }
        Ok(())
    }
}
