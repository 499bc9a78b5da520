//! An instance and what is observed of it, to be edited by each test.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use toji_operator::{conditions::Cause, instance::*};
use toji_proto::toji::v1::{Budget, PodStatus};

pub struct Scenario {
    pub instance: Instance,
    pub defaults: Defaults,
    pub observed: Observed,
}

/// `at("2-b")`.
pub fn at(place: &str) -> Member {
    let node = place.split_once('-').unwrap().0.parse().unwrap();
    Member::of_node(node).into_iter().find(|member| member.to_string() == place).unwrap()
}

impl Scenario {
    /// Just applied, on a cluster of three zones.
    pub fn new(processing_units: u32) -> Self {
        let instance = json!({
            "apiVersion": "toji.dev/v1alpha1",
            "kind": "Instance",
            "metadata": {"name": "game", "namespace": "arcade", "uid": "1", "generation": 7},
            "spec": {
                "processingUnits": processing_units,
                "storage": {"url": "s3://bucket/game"},
            },
        });
        Self {
            instance: serde_json::from_value(instance).unwrap(),
            defaults: Defaults { image: "toji:1".into(), image_pull_policy: "Never".into() },
            observed: Observed {
                now: Timestamp::from_second(1_000_000).unwrap(),
                zones: ["east", "north", "west"].map(String::from).into(),
                ..Default::default()
            },
        }
    }

    /// Ready, with each node led from slot `a`.
    pub fn serving(processing_units: u32) -> Self {
        let mut scenario = Self::new(processing_units);
        let nodes = 1..=processing_units.div_ceil(1000);
        for member in nodes.clone().flat_map(Member::of_node) {
            let desired = scenario.desired().unwrap();
            let volume = SeenVolume {
                held: true,
                bytes: desired.volume_bytes,
                storage_url: scenario.instance.spec.storage.url.clone(),
                zones: desired.zones,
                ..Default::default()
            };
            scenario.observed.volumes.insert(member, volume);
            scenario.restarted(&member.to_string()).report.as_mut().unwrap().leader =
                member.slot == Slot::A;
        }
        scenario.roster(nodes);
        scenario.instance.status = Some(scenario.status());
        scenario
    }

    /// Replaces whole fields of the spec.
    pub fn edit(mut self, fields: Value) -> Self {
        let mut spec = json!(self.instance.spec);
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.instance.spec = serde_json::from_value(spec).unwrap();
        self
    }

    pub fn roster(&mut self, nodes: impl IntoIterator<Item = u32>) {
        self.observed.roster = Roster::Nodes(nodes.into_iter().collect());
    }

    pub fn pod(&mut self, place: &str) -> &mut SeenPod {
        self.observed.pods.get_mut(&at(place)).unwrap()
    }

    pub fn volume(&mut self, place: &str) -> &mut SeenVolume {
        self.observed.volumes.get_mut(&at(place)).unwrap()
    }

    pub fn report(&mut self, place: &str) -> &mut PodStatus {
        self.pod(place).report.as_mut().unwrap()
    }

    /// The volume has been deleted, and the operator has let go of it.
    pub fn discard(&mut self, place: &str) {
        (self.volume(place).terminating, self.volume(place).held) = (true, false);
    }

    /// Puts a ready pod of the present spec in this place.
    pub fn restarted(&mut self, place: &str) -> &mut SeenPod {
        let Desired { revision, size, .. } = self.desired().unwrap();
        let budget = Some(Budget { cpu_millis: size.cpu_millis, memory_bytes: size.memory_bytes });
        let report =
            PodStatus { ready: true, budget, format: 1, newest_format: 1, ..Default::default() };
        let (report, secure) = (Some(report), !self.instance.spec.security.insecure);
        let pod = SeenPod { revision, report, secure, ..Default::default() };
        self.observed
            .pods
            .insert(at(place), SeenPod { asked: size, specified: size, actual: size, ..pod });
        self.pod(place)
    }

    /// The server runs, and has given `reason` for this long.
    pub fn unready(&mut self, place: &str, reason: &str, seconds: i64) {
        let since = self.observed.now - SignedDuration::from_secs(seconds);
        let pod = self.pod(place);
        pod.unready_since = Some(since);
        let (reason, message) = (reason.into(), "so says the pod".into());
        pod.report =
            pod.report.take().map(|old| PodStatus { ready: false, reason, message, ..old });
    }

    pub fn not_running(&mut self, place: &str, reason: &str) {
        self.unready(place, "", 0);
        self.pod(place).report = None;
        self.pod(place).not_running = Some(Cause::new(reason, "so says the kubelet"));
    }

    pub fn desired(&self) -> Result<Desired<'_>, Cause> {
        Desired::new(&self.instance, &self.defaults, &self.observed)
    }

    /// The plan, without the steps that every pass takes.
    pub fn changes(&self) -> Vec<Step> {
        let mut steps = plan(&self.instance, self.desired().ok().as_ref(), &self.observed);
        steps.retain(|step| !matches!(step, Step::ApplyServices | Step::ApplyBudget { .. }));
        steps
    }

    pub fn status(&self) -> InstanceStatus {
        status(&self.instance, &self.desired(), &self.observed, None, None)
    }

    /// `True Ready: 1000 processing units are serving`.
    pub fn condition(&self, kind: &str) -> String {
        let found = self.status().conditions.into_iter().find(|each| each.type_ == kind).unwrap();
        format!("{} {}: {}", found.status, found.reason, found.message)
    }
}

pub fn creations(node: u32) -> Vec<Step> {
    Member::of_node(node).map(|m| [Step::CreateVolume(m), Step::CreatePod(m)]).concat()
}
