use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toji_env::Instant;
use toji_env::peers::{CallError, Lane, Peers, Service};
use tokio::sync::watch;

/// Long enough for an election, and short enough that the caller can look again at where to go.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// A pod's answer to a call that is for the leader. The call had no effect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotLeader {
    pub hint: Option<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RouteError {
    #[error("no leader could be reached")]
    NoLeader,
    /// The call may have had its effect.
    #[error("the leader did not answer")]
    Lost,
}

/// The way to whichever pod leads a log.
pub struct Route {
    peers: Peers,
    addresses: Arc<[Arc<str>]>,
    guess: Mutex<usize>,
    informant: Option<watch::Receiver<Option<Arc<str>>>>,
}

impl Route {
    pub fn new(peers: Peers, addresses: Arc<[Arc<str>]>) -> Self {
        Self { peers, addresses, guess: Mutex::new(0), informant: None }
    }

    pub(crate) fn informed_by(self, informant: watch::Receiver<Option<Arc<str>>>) -> Self {
        Self { informant: Some(informant), ..self }
    }

    /// Calls a service whose handlers answer `Result<A, NotLeader>`.
    pub async fn call<Q: Serialize, A: DeserializeOwned>(
        &self,
        lane: Lane,
        service: Service,
        question: &Q,
    ) -> Result<A, RouteError> {
        let (mut pause, mut started) = (FIRST_PAUSE, None);
        let mut informant = self.informant.clone();
        loop {
            let known = informant
                .as_mut()
                .and_then(|leader| self.position(leader.borrow_and_update().as_ref()?));
            let target = known.unwrap_or_else(|| *self.guess.lock());
            let address = &self.addresses[target];
            // A leader that has vanished may never answer, but its successor will be heard of.
            let replaced = async {
                let is_another =
                    |leader: &Option<Arc<str>>| leader.as_ref().is_some_and(|a| a != address);
                informant.as_mut()?.wait_for(is_another).await.ok().map(drop)
            };
            let answer = tokio::select! {
                biased;
                answer = self.peers.call::<Q, Result<A, NotLeader>>(address, lane, service, question) => answer,
                Some(()) = replaced => Err(CallError::Lost),
            };
            let hint = match &answer {
                Ok(Ok(_)) => Some(target),
                Ok(Err(NotLeader { hint })) => hint.as_ref().and_then(|hint| self.position(hint)),
                Err(_) => None,
            };
            *self.guess.lock() = hint.unwrap_or((target + 1) % self.addresses.len());
            match answer {
                Ok(Ok(answer)) => return Ok(answer),
                Err(CallError::Lost) => return Err(RouteError::Lost),
                _ if started.get_or_insert_with(Instant::now).elapsed() > PATIENCE => {
                    return Err(RouteError::NoLeader);
                }
                _ => tokio::time::sleep(pause).await,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn position(&self, address: &Arc<str>) -> Option<usize> {
        self.addresses.iter().position(|own| own == address)
    }
}
