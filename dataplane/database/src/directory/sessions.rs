use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_schema::Result;

use crate::names::{self, SESSION};
use crate::records::{Kind, Record};
use crate::{Databases, Page};

/// A pooled session. Unlike a multiplexed one it can be listed and deleted, so it has a record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub created: Timestamp,
    /// Behind by up to [`Self::TOUCH_EVERY`].
    pub last_used: Timestamp,
}

impl Record for Session {
    const KIND: Kind = Kind::Session;
}

impl Session {
    const TOUCH_EVERY: Duration = Duration::from_secs(10 * 60);
    /// Clients count on an idle session's lasting an hour.
    pub(crate) const KEPT: Duration = Duration::from_secs(75 * 60);
}

impl Databases {
    pub async fn create_sessions(&self, sessions: &[Session]) -> Result<()> {
        self.edit(|mut edit| async move {
            sessions.iter().for_each(|session| edit.put(&session.name, session));
            edit.commit().await.map(drop)
        })
        .await
    }

    /// Finds a session, and keeps it from expiring.
    pub async fn use_session(&self, name: &str) -> Result<Session> {
        let Some(session) = self.get::<Session>(name).await? else {
            return self.database_info(names::parent(name)).await.and(Err(SESSION.not_found(name)));
        };
        if self.now().await?.since(session.last_used) < Session::TOUCH_EVERY {
            return Ok(session);
        }
        self.edit(|mut edit| async move {
            let stored = edit.get(name).await?.ok_or_else(|| SESSION.not_found(name))?;
            let session = Session { last_used: edit.began(), ..stored };
            edit.put(name, &session);
            edit.commit().await.and(Ok(session))
        })
        .await
    }

    pub async fn sessions(
        &self,
        database: &str,
        page: Page<'_>,
        keep: impl Fn(&Session) -> bool,
    ) -> Result<Vec<Session>> {
        self.database_info(database).await?;
        self.list(&format!("{database}/sessions/"), page, keep).await
    }

    pub async fn delete_session(&self, name: &str) -> Result<()> {
        self.edit(|mut edit| async move {
            edit.get::<Session>(name).await?.ok_or_else(|| SESSION.not_found(name))?;
            edit.delete(Session::key(name));
            edit.commit().await.map(drop)
        })
        .await
    }
}
