//! What each pod is asked, and how all are asked at once.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_env::peers::{Lane, Service};
use toji_node::{Activity, Waits};
use tokio::time::timeout;

use crate::chronicle::FRAME;
use crate::figures::Period;
use crate::{Cell, Frame, Heat, Statistics, Weights, group_of};

const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// What the process knows of itself.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Vitals {
    pub is_ready: bool,
    /// Over the last ten seconds.
    pub cores: f64,
    /// 0 if it is not known.
    pub budget_cores: f64,
    pub resident_bytes: u64,
    pub budget_bytes: u64,
}

#[derive(Debug, Clone)]
pub struct PodState {
    pub node: u32,
    pub address: Arc<str>,
    pub is_leader: bool,
    /// `None` if it did not answer.
    pub vitals: Option<Vitals>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    Vitals,
    /// All that it has recorded since it was last asked.
    Take,
    Weigh,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub is_leader: bool,
    pub vitals: Vitals,
    pub period: Period,
    /// Only from a leader.
    pub weights: Option<Arc<Weights>>,
}

impl Statistics {
    pub(crate) fn answer_pods(self: &Arc<Self>) {
        let own = self.clone();
        self.sources.client.peers().handle(Service::Statistics, move |question| {
            let own = own.clone();
            async move {
                let (is_leader, vitals) =
                    (own.sources.node.leader().is_some(), (own.sources.vitals)());
                let mut answer = Answer { is_leader, vitals, ..Answer::default() };
                match question {
                    Question::Take => answer.period = own.take(vitals),
                    // A task, so that it is done for the next caller even if this one gives up.
                    Question::Weigh if is_leader => {
                        let weigh = async move { own.scale.weigh(&own.sources.node).await };
                        answer.weights = tokio::spawn(weigh).await.ok().flatten();
                    }
                    Question::Weigh | Question::Vitals => {}
                }
                answer
            }
        });
    }

    fn take(&self, vitals: Vitals) -> Period {
        let mut period = self.recorder.take();
        let Activity { touches, waits, .. } = self.sources.node.activity().take();
        // The pod's CPU is shared out by the work that was sampled.
        let all_units: f32 = touches.iter().map(|(_, work)| work.units).sum();
        let unit_seconds = vitals.cores as f32 * FRAME.as_secs_f32() / all_units;
        let worked = touches.into_iter().map(|(key, work)| {
            let toji_node::Work { rows_read, rows_written, bytes, units } = work;
            let cpu_seconds = units * unit_seconds;
            (key, Heat { rows_read, rows_written, bytes, cpu_seconds, units, ..Heat::default() })
        });
        let waited = waits.iter().map(|(at, waits)| {
            (at.key.clone(), Heat { lock_wait_seconds: waits.seconds as f32, ..Heat::default() })
        });
        let cells = worked.chain(waited).filter(|(key, _)| group_of(key).is_some());
        let cells: Vec<_> =
            cells.map(|(key, heat)| Cell { first: key.clone(), last: key, heat }).collect();
        period.frames.extend((!cells.is_empty()).then(|| Frame { cells, ..Frame::default() }));
        for (at, waits) in waits {
            let (database, most) = (DatabaseId::split(&at.key).0, period.most_rows());
            if (DatabaseId::FIRST_USER..DatabaseId::END).contains(&database) {
                let locks = &mut period.databases.entry(database).or_default().locks;
                crate::Figures::add(locks.row(at, most, Waits::default), &waits);
            }
        }
        period
    }

    /// Each pod's node, its address and its answer, by node and then by zone.
    pub(crate) async fn ask_all(&self, question: Question) -> Vec<(u32, Arc<str>, Option<Answer>)> {
        let (map, peers) = (self.sources.client.map(), self.sources.client.peers());
        let mut calls = Vec::new();
        for node in map.nodes.values() {
            for address in node.addresses.iter() {
                let call = peers.call(address, Lane::Rows, Service::Statistics, &question);
                calls.push(async move {
                    let answer = timeout(ANSWER_LIMIT, call).await;
                    (node.number, address.clone(), answer.ok().and_then(Result::ok))
                });
            }
        }
        let mut answers = join_all(calls).await;
        answers.sort_by_key(|(node, ..)| *node);
        answers
    }

    /// By node, and then by zone.
    pub async fn pods(&self) -> Vec<PodState> {
        let state = |(node, address, answer): (_, _, Option<Answer>)| PodState {
            node,
            address,
            is_leader: answer.as_ref().is_some_and(|answer| answer.is_leader),
            vitals: answer.map(|answer| answer.vitals),
        };
        self.ask_all(Question::Vitals).await.into_iter().map(state).collect()
    }
}
