//! What happens with no request: resuming schema changes, making scheduled backups, and deleting
//! what has expired. The head does it for the whole instance.

use std::time::Duration;

use toji_encoding::Timestamp;
use toji_proto::google::spanner::v1::ExecuteSqlRequest;
use toji_schema::Result;

use crate::records::Record;
use crate::{Bound, DatabaseInfo, Databases, Operation, Page, Session};

const RESUME_EVERY: Duration = Duration::from_secs(5);
const EXPIRE_EVERY: Duration = Duration::from_secs(10 * 60);
const PAGE_SIZE: usize = 500;

impl Databases {
    /// Never ends.
    pub async fn run(&self) {
        let env = &self.0.env;
        let resume = async {
            loop {
                env.sleep(RESUME_EVERY).await;
                if self.0.client.is_head()
                    && let Err(error) = self.resume_changes().await
                {
                    tracing::debug!(%error, "cannot look for unfinished schema changes");
                }
            }
        };
        let expire = async {
            let mut last = None;
            loop {
                env.sleep(EXPIRE_EVERY / 10).await;
                if let Err(error) = self.expire_if_due(&mut last).await {
                    tracing::warn!(%error, "cannot delete what has expired");
                }
            }
        };
        futures::join!(resume, expire);
    }

    /// `last` is when this pod last set out to.
    async fn expire_if_due(&self, last: &mut Option<Timestamp>) -> Result<()> {
        let now = self.now().await?;
        self.0.catalog.forget_idle(now);
        if self.0.client.is_head()
            && let Err(error) = self.tend_backups(now).await
        {
            tracing::warn!(%error, "cannot look after the backups");
        }
        if !self.0.client.is_head() || last.is_some_and(|last| now.since(last) < EXPIRE_EVERY) {
            return Ok(());
        }
        *last = Some(now);
        self.expire(now).await
    }

    /// Deletes the sessions and operations that are too old at `now`, and the rows that row
    /// deletion policies call for.
    pub async fn expire(&self, now: Timestamp) -> Result<()> {
        self.expire_holds(now).await?;
        self.delete_where(|s: &Session| {
            (now.since(s.last_used) > Session::KEPT).then(|| s.name.clone())
        })
        .await?;
        self.delete_where(|o: &Operation| o.has_expired(now).then(|| o.name.clone())).await?;
        let mut after = String::new();
        loop {
            let page = Page { after: &after, size: PAGE_SIZE };
            let databases = self.list::<DatabaseInfo>("", page, |_| true).await?;
            for DatabaseInfo { name, .. } in &databases {
                if let Err(error) = self.expire_rows(name).await {
                    tracing::warn!(name, %error, "cannot apply a row deletion policy");
                }
            }
            let Some(last) = databases.last() else { return Ok(()) };
            after = last.name.clone();
        }
    }

    /// `expired` gives the name of a record that is to go.
    async fn delete_where<R: Record>(&self, expired: impl Fn(&R) -> Option<String>) -> Result<()> {
        loop {
            let page = Page { after: "", size: PAGE_SIZE };
            let found = self.list("", page, |record| expired(record).is_some()).await?;
            let names = &found.iter().filter_map(&expired).collect::<Vec<_>>();
            if names.is_empty() {
                return Ok(());
            }
            self.edit(|mut edit| async move {
                names.iter().for_each(|name| edit.delete(R::key(name)));
                edit.commit().await
            })
            .await?;
        }
    }

    async fn expire_rows(&self, name: &str) -> Result<()> {
        let schema = self.snapshot(name, Bound::Strong).await?.database.schema.clone();
        for table in schema.tables().cloned().collect::<Vec<_>>() {
            let Some(policy) = table.deletion_policy else { continue };
            let sql = format!(
                "DELETE FROM `{}` WHERE TIMESTAMP_DIFF(CURRENT_TIMESTAMP(), `{1}`, DAY) >= {2} \
                 AND `{1}` < CURRENT_TIMESTAMP()",
                table.name.replace('.', "`.`"),
                table.columns[policy.column].name,
                policy.days
            );
            self.modify_partitioned(name, &ExecuteSqlRequest { sql, ..Default::default() }).await?;
        }
        Ok(())
    }
}
