use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toji_env::Instant;
use toji_env::peers::{CallError, Lane, Peers, Service};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::outlook::Outlook;

/// Long enough for an election, and short enough that the caller can look again at where to go.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// A pod that takes longer over a call is asked whether it is there, and then gets as long again.
const SUSPECT_AFTER: Duration = Duration::from_millis(250);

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
    /// When each pod was last found to have vanished. One call at a time looks into that.
    vanished_at: Box<[tokio::sync::Mutex<Option<Instant>>]>,
}

impl Route {
    pub fn new(peers: Peers, addresses: Arc<[Arc<str>]>) -> Self {
        let vanished_at = addresses.iter().map(|_| Default::default()).collect();
        Self { peers, addresses, guess: Mutex::new(0), informant: None, vanished_at }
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
                match informant.as_mut() {
                    Some(informant) => informant.wait_for(is_another).await.ok().map(drop),
                    None => {
                        sleep(SUSPECT_AFTER).await;
                        Box::pin(self.until_vanished(target)).await;
                        Some(())
                    }
                }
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
                _ => sleep(pause).await,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Returns once a pod is silent and another says that it does not lead. Its connection would
    /// take seconds to break.
    async fn until_vanished(&self, target: usize) {
        let (since, address) = (Instant::now(), &*self.addresses[target]);
        let mut vanished_at = self.vanished_at[target].lock().await;
        if vanished_at.is_some_and(|at| at + SUSPECT_AFTER >= since) {
            return;
        }
        loop {
            let is_there = async {
                Outlook::ask(&self.peers, address).await?;
                Some(())
            };
            let is_passed_over = async {
                sleep(SUSPECT_AFTER).await;
                for other in self.addresses.iter().filter(|other| ***other != *address).cycle() {
                    let outlook = timeout(SUSPECT_AFTER, Outlook::ask(&self.peers, other)).await;
                    let leader = outlook.ok().flatten().and_then(|outlook| outlook.leader);
                    if leader.is_some_and(|leader| leader != address) {
                        return Some(());
                    }
                    sleep(LONGEST_PAUSE).await;
                }
                None
            };
            tokio::select! {
                biased;
                Some(()) = is_there => {}
                Some(()) = is_passed_over => break,
                else => {}
            }
            sleep(SUSPECT_AFTER).await;
        }
        *vanished_at = Some(Instant::now());
    }

    fn position(&self, address: &Arc<str>) -> Option<usize> {
        self.addresses.iter().position(|own| own == address)
    }
}
