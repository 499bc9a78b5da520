//! Who may call, and what they may do.
//!
//! A port gives each connection a [`Gate`], which finds the [`Credential`] behind each call and
//! attaches it. `permissions` then says what each method demands of it. A call with none attached
//! came through a port that has no gate: the internal one, or that of a server without TLS.

mod permissions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use axum::http::header::AUTHORIZATION;
use axum::http::{Extensions, HeaderValue, Request};
use parking_lot::Mutex;
pub use permissions::Guarded;
use serde::Deserialize;
use toji_database::names;
use tokio::sync::watch;
use tonic::Status;

/// Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) enum Role {
    ReadOnly,
    ReadWrite,
    Admin,
}

/// Among a credential's databases: all of them, and the instance itself.
const EVERYTHING: &str = "*";

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Credential {
    pub(crate) name: String,
    role: Role,
    databases: BTreeSet<String>,
    /// A DNS name in the client's certificate.
    certificate_name: Option<String>,
    token_sha256: Option<String>,
}

impl Credential {
    /// Whose call this is, if it came through a gate.
    pub fn of(extensions: &Extensions) -> Option<&Arc<Self>> {
        extensions.get()
    }

    /// `None` stands for the instance as a whole.
    pub fn may_read(&self, database: Option<&str>) -> Result<(), Status> {
        self.may(Role::ReadOnly, database.unwrap_or(EVERYTHING))
    }

    /// `resource` is a database's name, or that of something within one.
    fn covers(&self, resource: &str) -> bool {
        let end = resource.match_indices('/').nth(5).map_or(resource.len(), |(at, _)| at);
        self.databases.contains(EVERYTHING) || self.databases.contains(&resource[..end])
    }
}

/// All the credentials that are valid.
#[derive(Debug, Default)]
pub struct Credentials {
    by_certificate: BTreeMap<String, Arc<Credential>>,
    by_token: BTreeMap<String, Arc<Credential>>,
}

impl Credentials {
    pub fn from_json(json: &[u8]) -> Result<Self, String> {
        let listed: Vec<Credential> = serde_json::from_slice(json).map_err(|e| e.to_string())?;
        let mut all = Self::default();
        for mut credential in listed {
            let name = credential.name.clone();
            let refuse = |problem: &str| format!("the credential {name:?} {problem}");
            let qualify = |database: String| match &*database {
                EVERYTHING => Ok(database),
                id => names::DATABASE.check(&names::qualify(id)).map(|()| names::qualify(id)),
            };
            let databases: Result<_, _> = credential.databases.into_iter().map(qualify).collect();
            credential.databases = databases.map_err(|error| refuse(&error.message))?;
            let (certificate, token) =
                (credential.certificate_name.clone(), credential.token_sha256.clone());
            let is_digest =
                |hex: &str| hex.len() == 64 && hex.bytes().all(|b| b.is_ascii_hexdigit());
            if !token.as_deref().map_or(certificate.is_some(), is_digest) {
                return Err(refuse("needs a certificateName, or 64 hex digits as its tokenSha256"));
            }
            let credential = Arc::new(credential);
            for (index, key) in [(&mut all.by_certificate, certificate), (&mut all.by_token, token)]
            {
                let key = key.map(|key| key.to_ascii_lowercase());
                if let Some(other) = key.and_then(|key| index.insert(key, credential.clone())) {
                    return Err(refuse(&format!("cannot be told from {:?}", other.name)));
                }
            }
        }
        Ok(all)
    }

    /// Whether its holder may still do all that it allowed.
    fn uphold(&self, old: &Credential) -> bool {
        let is_kept = |index: &BTreeMap<_, Arc<Credential>>, key: &String| {
            index.get(&key.to_ascii_lowercase()).is_some_and(|new| {
                new.role >= old.role && old.databases.iter().all(|database| new.covers(database))
            })
        };
        old.certificate_name.iter().all(|name| is_kept(&self.by_certificate, name))
            && old.token_sha256.iter().all(|hash| is_kept(&self.by_token, hash))
    }

    /// A token speaks for a call before the connection's certificate does.
    fn find(&self, names: &[String], header: Option<&[u8]>) -> Result<Arc<Credential>, &str> {
        let found = match header {
            Some(header) => {
                let bearer = header.split_at_checked("bearer ".len());
                let (_, token) = bearer
                    .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
                    .ok_or("The authorization header must be `Bearer TOKEN`")?;
                let hash = digest(&SHA256, token);
                let hex: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
                self.by_token.get(&hex).ok_or("The token is unknown, or has been revoked")
            }
            None if names.is_empty() => Err("This server needs a client certificate or a token"),
            None => (names.iter())
                .find_map(|name| self.by_certificate.get(&name.to_ascii_lowercase()))
                .ok_or("The certificate's credential is unknown, or has been revoked"),
        };
        found.cloned()
    }
}

/// One connection's check. It remembers its last answer, so a call costs no hashing.
pub struct Gate {
    /// Those in the client's certificate. `None` on a connection without TLS.
    names: Option<Vec<String>>,
    memory: Mutex<Memory>,
    /// Every credential that has called on the connection.
    callers: Mutex<Vec<Arc<Credential>>>,
}

struct Memory {
    credentials: watch::Receiver<Credentials>,
    last: Option<(Option<HeaderValue>, Arc<Credential>)>,
}

impl Gate {
    pub fn new(credentials: watch::Receiver<Credentials>, names: Option<&[String]>) -> Self {
        let memory = Mutex::new(Memory { credentials, last: None });
        Self { names: names.map(<[String]>::to_vec), memory, callers: Mutex::default() }
    }

    /// Returns once any credential that has called here has lost any of its rights.
    pub async fn until_any_is_revoked(&self) {
        self.until(|all| self.callers.lock().iter().any(|caller| !all.uphold(caller))).await;
    }

    /// The same for the credential behind one call, given that a port attached its gate too.
    pub(crate) async fn until_revoked(call: &Extensions) {
        match call.get::<Arc<Self>>().zip(Credential::of(call)) {
            Some((gate, caller)) => gate.until(|all| !all.uphold(caller)).await,
            None => std::future::pending().await,
        }
    }

    async fn until(&self, condition: impl Fn(&Credentials) -> bool) {
        let mut credentials = self.memory.lock().credentials.clone();
        if credentials.wait_for(condition).await.is_err() {
            std::future::pending().await
        }
    }

    pub fn admit<B>(&self, request: &mut Request<B>) -> Result<(), Status> {
        let Some(names) = &self.names else {
            return Err(Status::unauthenticated(
                "This server needs TLS, with a client certificate or a token",
            ));
        };
        let header = request.headers().get(AUTHORIZATION);
        let is_repeat = |last: &Option<HeaderValue>| match (last, header) {
            (Some(last), Some(now)) => verify_slices_are_equal(last.as_ref(), now.as_ref()).is_ok(),
            (last, now) => last.is_none() && now.is_none(),
        };
        let Memory { credentials, last } = &mut *self.memory.lock();
        if credentials.has_changed().unwrap_or(true) {
            *last = None;
        }
        let credential = match last {
            Some((last, credential)) if is_repeat(last) => credential.clone(),
            _ => {
                let credentials = credentials.borrow_and_update();
                let found = credentials.find(names, header.map(HeaderValue::as_bytes));
                let (found, mut callers) =
                    (found.map_err(Status::unauthenticated)?, self.callers.lock());
                if !callers.contains(&found) {
                    callers.push(found.clone());
                }
                last.insert((header.cloned(), found)).1.clone()
            }
        };
        request.extensions_mut().insert(credential);
        Ok(())
    }
}
