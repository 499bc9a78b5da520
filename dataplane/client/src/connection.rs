//! One HTTP/2 connection, and the rule for sending a call again.

use std::{
    error::Error,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use toji_env::{Env, tls::Tls};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::{
    Code, Request, Status,
    service::interceptor::InterceptedService,
    transport::{self, Endpoint},
};

use super::credentials::{Bearer, Credentials};

/// How long a call may take, its retries included.
const DEADLINE: Duration = Duration::from_secs(60);
/// How long a peer may be silent before the connection is made anew.
const SILENCE: Duration = Duration::from_secs(5);

pub type Channel = InterceptedService<transport::Channel, Bearer>;

pub async fn connect(address: &str, credentials: &Credentials) -> Result<Channel> {
    let bearer = credentials.bearer()?;
    Ok(InterceptedService::new(dial(address, credentials.tls()?).await?, bearer))
}

pub async fn dial(address: &str, tls: Tls) -> Result<transport::Channel> {
    Endpoint::from_shared(format!("http://{address}"))
        .with_context(|| format!("`{address}` is not HOST:PORT"))?
        .connect_timeout(SILENCE)
        .http2_keep_alive_interval(SILENCE)
        .keep_alive_timeout(SILENCE)
        .connect_with_connector(Env::secured(watch::channel(tls).1).connector(address))
        .await
        .with_context(|| format!("cannot connect to {address}"))
}

pub struct Connection {
    channel: Channel,
    /// The parts of a request id that name this connection: version, process, client and channel.
    identity: String,
    requests: AtomicU64,
}

impl Connection {
    pub async fn open(address: &str, credentials: &Credentials) -> Result<Self> {
        let channel = connect(address, credentials).await?;
        let identity = format!("1.{:016x}.1.1", fastrand::u64(..));
        Ok(Self { channel, identity, requests: AtomicU64::new(1) })
    }

    /// For a call that has its own rule for being sent again.
    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    /// Sends `message` until it is answered. All attempts share a request id but for its last part.
    pub async fn call<M: Clone, T, F: Future<Output = Result<T, Status>>>(
        &self,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<T, Status> {
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        let mut last_failure = None;
        let attempts = async {
            let mut attempt = 1;
            loop {
                let mut request = Request::new(message.clone());
                let id = format!("{}.{number}.{attempt}", self.identity);
                let id = id.try_into().expect("digits and dots are a valid header");
                request.metadata_mut().insert("x-goog-spanner-request-id", id);
                // Boxed, or every caller would copy this large future again.
                match Box::pin(send(self.channel.clone(), request)).await {
                    Err(status) if is_transient(&status) => last_failure = Some(status),
                    answer => return answer,
                }
                sleep(Duration::from_millis(10 << attempt.min(6))).await;
                attempt += 1;
            }
        };
        timeout(DEADLINE, attempts).await.unwrap_or_else(|_| {
            let cause = last_failure.map(|status| format!("; last: {}", status.message()));
            let message = format!("no answer in {DEADLINE:?}{}", cause.unwrap_or_default());
            Err(Status::deadline_exceeded(message))
        })
    }
}

/// Google's clients see a broken connection as UNAVAILABLE. Tonic gives it several codes, but
/// only a status made on this side has a source.
pub fn is_transient(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::ResourceExhausted)
        || status.source().is_some()
}
