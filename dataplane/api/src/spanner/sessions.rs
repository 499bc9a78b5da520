//! Sessions.
//!
//! A multiplexed session is only its name, so it works on every pod and takes no room. A pooled
//! session has a record, which each pod looks at now and then while the session is in use.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use toji_database::names::{self, SESSION};
use toji_database::{self as database, Bound, Error, Result};
use toji_encoding::Timestamp;
use toji_env::Instant;
use toji_proto::google::spanner::v1::{ListSessionsRequest, ListSessionsResponse, Session};
use toji_txn::TxnId;

use crate::admin::{Filter, Pager, check_labels};
use crate::{Services, time};

const MULTIPLEXED: &str = "multiplexed-";
/// For so long, other pods may still serve a session that was deleted.
const RECHECK_AFTER: Duration = Duration::from_secs(10);
/// Clients ask again for the rest.
const MAX_BATCH: i32 = 100;

#[derive(Clone, Copy)]
pub struct SessionName<'a> {
    pub name: &'a str,
    pub database: &'a str,
    /// When it was created, if it is multiplexed.
    pub multiplexed: Option<Timestamp>,
}

impl<'a> SessionName<'a> {
    pub fn parse(name: &'a str) -> Result<Self> {
        SESSION.check(name)?;
        let created = names::id(name).strip_prefix(MULTIPLEXED).and_then(|rest| rest.get(..16));
        let created = created.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let multiplexed = created.map(|micros| Timestamp(micros).min(Timestamp::MAX));
        Ok(Self { name, database: names::parent(name), multiplexed })
    }
}

/// The pooled sessions that this pod has served lately.
#[derive(Default)]
pub struct PooledSessions(Mutex<HashMap<String, Pooled>>);

struct Pooled {
    checked: Instant,
    /// Its last read-write transaction and that one's priority, unless the client ended it.
    unfinished: Option<(TxnId, Timestamp)>,
}

impl PooledSessions {
    /// Replaces the session's unfinished transaction. A multiplexed session never has one.
    pub fn swap(
        &self,
        session: SessionName,
        next: Option<(TxnId, Timestamp)>,
    ) -> Option<(TxnId, Timestamp)> {
        if session.multiplexed.is_some() {
            return None;
        }
        std::mem::replace(&mut self.0.lock().get_mut(session.name)?.unfinished, next)
    }

    pub fn forget_idle(&self, now: Instant) {
        self.0.lock().retain(|_, pooled| now - pooled.checked < 6 * RECHECK_AFTER);
    }
}

fn to_wire(session: &database::Session) -> Session {
    Session {
        name: session.name.clone(),
        labels: session.labels.clone(),
        create_time: Some(time::to_wire(session.created)),
        approximate_last_use_time: Some(time::to_wire(session.last_used)),
        ..Session::default()
    }
}

impl Services {
    /// The session of a call, if it exists.
    pub(super) async fn session<'a>(&self, name: &'a str) -> Result<SessionName<'a>> {
        let session = SessionName::parse(name)?;
        let is_fresh = |pooled: &Pooled| self.env.now() - pooled.checked < RECHECK_AFTER;
        if session.multiplexed.is_none() && !self.sessions.0.lock().get(name).is_some_and(is_fresh)
        {
            Box::pin(self.databases.use_session(name)).await?;
            let (mut sessions, checked) = (self.sessions.0.lock(), self.env.now());
            sessions.entry(name.into()).or_insert(Pooled { checked, unfinished: None }).checked =
                checked;
        }
        Ok(session)
    }

    pub(super) async fn create_sessions(
        &self,
        database: &str,
        template: Session,
        count: i32,
    ) -> Result<Vec<Session>> {
        if count < 1 {
            return Err(Error::invalid("session_count must be positive"));
        }
        if !template.creator_role.is_empty() {
            return Err(Error::unimplemented("database roles"));
        }
        if template.multiplexed && count > 1 {
            return Err(Error::invalid("Multiplexed sessions cannot be created in batches"));
        }
        check_labels(&template.labels)?;
        let now = self.databases.snapshot(database, Bound::Strong).await?.timestamp;
        let kind = if template.multiplexed { MULTIPLEXED } else { "pooled-" };
        let new = |_| database::Session {
            name: format!("{database}/sessions/{kind}{:016x}{:016x}", now.0, self.env.random()),
            labels: template.labels.clone(),
            created: now,
            last_used: now,
        };
        let sessions: Vec<_> = (0..count.min(MAX_BATCH)).map(new).collect();
        if !template.multiplexed {
            self.databases.create_sessions(&sessions).await?;
        }
        let multiplexed = template.multiplexed;
        Ok(sessions.iter().map(|session| Session { multiplexed, ..to_wire(session) }).collect())
    }

    pub(super) async fn describe_session(&self, name: &str) -> Result<Session> {
        let session = SessionName::parse(name)?;
        let Some(created) = session.multiplexed else {
            return Ok(to_wire(&self.databases.use_session(name).await?));
        };
        let last_used = self.databases.snapshot(session.database, Bound::Strong).await?.timestamp;
        let session =
            database::Session { name: name.into(), labels: Default::default(), created, last_used };
        Ok(Session { multiplexed: true, ..to_wire(&session) })
    }

    pub(super) async fn pooled_sessions(
        &self,
        request: &ListSessionsRequest,
    ) -> Result<ListSessionsResponse> {
        let filter = Filter::parse(&request.filter, &["labels"])?;
        let pager = Pager::new(request.page_size, &request.page_token)?;
        let keep = |session: &database::Session| filter.accepts(&to_wire(session));
        let mut found = self.databases.sessions(&request.database, pager.page(), keep).await?;
        let next_page_token = pager.cut(&mut found, |session| &session.name);
        Ok(ListSessionsResponse { sessions: found.iter().map(to_wire).collect(), next_page_token })
    }

    pub(super) async fn end_session(&self, name: &str) -> Result<()> {
        if SessionName::parse(name)?.multiplexed.is_some() {
            return Err(Error::invalid("A multiplexed session cannot be deleted"));
        }
        self.databases.delete_session(name).await?;
        let pooled = self.sessions.0.lock().remove(name);
        if let Some((id, _)) = pooled.and_then(|pooled| pooled.unfinished) {
            self.transactions.abandon(id);
        }
        Ok(())
    }
}
