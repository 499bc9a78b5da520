//! One pass over an instance.

use std::{sync::Arc, time::Duration};

use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        controller::Action,
        events::{Event, EventType, Recorder},
    },
};

use super::{apply::Hands, controls::Controls, *};
use crate::{
    autoscaler::Decision,
    conditions::{self, Cause},
    finalizer, metrics,
    security::{self, Outcome},
};

/// With the pods' ten-second window, the autoscaler sees all of a step in load within 15 s.
const SAMPLE_EVERY: Duration = Duration::from_secs(5);

pub struct Context {
    pub client: Client,
    pub defaults: Defaults,
    pub events: Recorder,
}

pub async fn reconcile(cached: Arc<Instance>, context: Arc<Context>) -> kube::Result<Action> {
    let Context { client, defaults, .. } = &*context;
    let api = Api::<Instance>::namespaced(client.clone(), &cached.namespace().unwrap_or_default());
    let instance = api.get_opt(&cached.name_any()).await?;
    let Some(instance) = instance.filter(|it| !it.is_deleted() || finalizer::holds(it, FINALIZER))
    else {
        return Ok(Action::await_change());
    };
    let mut instance = finalizer::set(&api, &instance, FINALIZER, true).await?;

    let mut secrets = Outcome::default();
    if !instance.spec.paused || instance.is_deleted() {
        secrets = security::synchronize(client, &instance).await?;
    }
    let (mut observed, controls) = observe::observe(client, &instance).await?;
    (observed.security_digest, observed.security_problem) =
        (secrets.digest, secrets.problem.take());
    let acts = plan::acts(&instance, &observed);

    if acts && plan::wants_stop(&instance, &observed) {
        controls.stop(&mut observed).await;
    }
    // The pods that say so are about to go.
    if let Some(checkpoint) = observed.stopped_at.clone() {
        let earlier = instance.status.clone().unwrap_or_default();
        let status = InstanceStatus { stopped_at: Some(checkpoint), ..earlier };
        conditions::publish(&api, &instance, &status).await?;
        instance.status = Some(status);
    }

    let desired = Desired::new(&instance, defaults, &observed);
    let (mut failure, mut decision) = (None, None);
    if acts {
        if let (Ok(desired), false) = (&desired, plan::wants_stop(&instance, &observed)) {
            observed.roster = controls.resize(desired, &observed).await;
            decision = autoscale(desired, &observed, &controls).await;
        }
        let desired = desired.as_ref().ok();
        let hands = Hands { client, instance: &instance, desired, observed: &observed, controls };
        for step in plan(&instance, desired, &observed) {
            match hands.apply(step).await? {
                Ok(()) => context.announce(&instance, step.event(&instance.name_any())).await,
                // One refusal, of a quota for example, must not hold up the other repairs.
                Err(refusal) => drop(failure.get_or_insert(refusal)),
            }
            if matches!(step, Step::LetGo { .. }) && failure.is_none() {
                return Ok(Action::await_change());
            }
        }
    }

    // A new size takes effect in the next pass, so it is never acted on before it is recorded.
    let status = status(&instance, &desired, &observed, failure, decision.as_ref());
    conditions::publish(&api, &instance, &status).await?;
    metrics::note(Sheet::new(
        (&instance, &status),
        desired.as_ref().ok(),
        &observed,
        decision.as_ref(),
    ));
    let note = decision.and_then(|decision| news(&instance, decision));
    context.announce(&instance, note).await;
    for (credential, problem) in secrets.credentials {
        credential.report(client, status::of_credential(&instance, &observed, problem)).await?;
    }

    let is_resting = |reason: &str| matches!(reason, "Ready" | "Suspended" | "InvalidSpec");
    let settled = is_resting(&status.conditions[0].reason) && observed.has_loaded_secrets();
    Ok(match settled && instance.spec.autoscaling.is_some() {
        true => Action::requeue(SAMPLE_EVERY),
        false => passes::again(settled),
    })
}

async fn autoscale(
    desired: &Desired<'_>,
    observed: &Observed,
    pods: &Controls,
) -> Option<Decision> {
    let policy = desired.policy.as_ref()?;
    let mut reading = reading(desired, observed);
    if let Some(reading) = reading.as_mut().filter(|reading| reading.cpu > policy.target) {
        reading.hotspot = pods.hotspot(observed).await;
    }
    desired.decide(reading.as_ref(), observed.now)
}

/// A new size, or a new reason not to grow.
fn news(instance: &Instance, decision: Decision) -> Option<(EventType, Cause)> {
    let said = instance.status.iter().flat_map(|status| &status.conditions);
    let said: Vec<_> = said.map(|condition| condition.reason.as_str()).collect();
    let limit = decision.verdict.err().filter(|limit| limit.reason != "MetricsMissing");
    let limit = limit.filter(|limit| !said.contains(&&*limit.reason));
    let change = decision.change.map(|change| (EventType::Normal, change));
    change.or(limit.map(|limit| (EventType::Warning, limit)))
}

impl Context {
    async fn announce(&self, instance: &Instance, event: Option<(EventType, Cause)>) {
        let Some((type_, Cause { reason, message })) = event else { return };
        tracing::info!(
            namespace = instance.namespace(),
            instance = instance.name_any(),
            reason,
            "{message}"
        );
        // The recorder merges events that differ only in their notes.
        let action = message.chars().take(128).collect();
        let event = Event { type_, reason, note: Some(message), action, secondary: None };
        if let Err(error) = self.events.publish(&event, &instance.object_ref(&())).await {
            tracing::warn!(%error, "cannot record an event");
        }
    }
}
