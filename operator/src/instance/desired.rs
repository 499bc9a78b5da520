//! The spec, checked and resolved into what each pod should be.

use k8s_openapi::{
    DeepMerge,
    api::core::v1::{PodTemplateSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity,
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Defaults, Instance, Observed, Size, manifests::typed, member::Slot, pod::server, quantity,
};
use crate::{
    autoscaler::{Choice, Decision, Policy, Reading, UNITS_PER_NODE},
    conditions::Cause,
};

const SMALLEST_POD_MIB: u64 = 64;

pub struct Desired<'a> {
    pub instance: &'a Instance,
    pub name: String,
    pub processing_units: u32,
    pub nodes: u32,
    pub image: String,
    pub pull_policy: String,
    /// Present if the instance is autoscaled.
    pub policy: Option<Policy>,
    /// The server's, with the template's merged in.
    pub resources: ResourceRequirements,
    pub size: Size,
    /// That of a pod at 1,000 units.
    pub full_size: Size,
    pub volume_bytes: u64,
    pub smallest_volume_bytes: u64,
    /// Empty if the cluster has none.
    pub zones: Vec<String>,
    pub template: PodTemplateSpec,
    /// Changes when the pods must restart. It covers what the user asked for, and not the pod made
    /// from that, so that a new operator restarts nothing. The size changes in place.
    pub revision: String,
    /// `spec.recoverTo`, once the status says that it counts.
    pub recover_to: Option<String>,
    /// Whether the instance has yet to go back to that.
    pub falls_back: bool,
}

impl<'a> Desired<'a> {
    /// Fails with the reason to leave the instance alone.
    pub fn new(
        instance: &'a Instance,
        defaults: &Defaults,
        observed: &Observed,
    ) -> Result<Self, Cause> {
        check_can_run(instance, observed)?;
        let spec = &instance.spec;
        let status = instance.status.clone().unwrap_or_default();
        let floor = spec.processing_units.unsigned_abs();
        let policy = spec.autoscaling.as_ref().map(|spec| Policy::new(spec, floor, observed.now));
        let policy = policy.transpose().map_err(|why| invalid(format!("autoscaling.{why}")))?;
        let chosen = status.autoscaling.map_or(status.processing_units, |it| it.processing_units);
        let processing_units = policy.as_ref().map_or(floor, |it| it.bound(chosen.unsigned_abs()));
        let nodes = processing_units.div_ceil(UNITS_PER_NODE);
        // Pods keep their full size until the other nodes have gone.
        let units = if observed.highest_node() > 1 { UNITS_PER_NODE } else { processing_units };
        let template = template(json!(spec.pod_template))?;
        resources(instance, &template, floor)?;
        let full_size = Size::of(Some(&resources(instance, &template, UNITS_PER_NODE)?));
        let resources = resources(instance, &template, units)?;
        let volume_bytes = amount("volume.size", &spec.volume.size)?.ceil() as u64;
        let volumes = observed.volumes.values().map(|volume| volume.bytes);

        let image =
            spec.image.as_ref().or(status.image.as_ref()).unwrap_or(&defaults.image).clone();
        let storage = &spec.storage;
        let store = [&storage.endpoint, &storage.region, &storage.credentials_secret];
        let mut inputs =
            json!([image, full_size, store, spec.pod_template, spec.security.insecure,]);
        inputs.sort_all_objects();
        let given = spec.recover_to.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
        let recover_to = status.recovered_to.filter(|noted| noted.parse().ok() == given);
        Ok(Self {
            instance,
            falls_back: recover_to.is_some() && recover_to == observed.checkpoint(instance),
            recover_to,
            name: instance.name_any(),
            processing_units,
            nodes,
            image,
            pull_policy: defaults.image_pull_policy.clone(),
            policy,
            size: Size::of(Some(&resources)),
            resources,
            full_size,
            volume_bytes,
            smallest_volume_bytes: volumes.fold(volume_bytes, u64::min),
            zones: zones(spec.zones.as_deref(), observed)?,
            template,
            revision: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(inputs.to_string().as_bytes())),
        })
    }

    /// The autoscaler's next choice, if there is an autoscaler.
    pub fn decide(&self, reading: Option<&Reading>, now: Timestamp) -> Option<Decision> {
        let first = Choice { processing_units: self.processing_units as i32, ..Default::default() };
        let last = self.instance.status.as_ref().and_then(|status| status.autoscaling.as_ref());
        Some(self.policy.as_ref()?.decide(last.unwrap_or(&first), reading, now))
    }

    pub fn is_secure(&self) -> bool {
        !self.instance.spec.security.insecure
    }

    pub fn zone(&self, slot: Slot) -> Option<&str> {
        self.zones.iter().cycle().nth(slot as usize).map(String::as_str)
    }
}

fn invalid(message: String) -> Cause {
    Cause::new("InvalidSpec", message)
}

fn check_can_run(instance: &Instance, observed: &Observed) -> Result<(), Cause> {
    let spec = &instance.spec;
    if let (Some(problem), None) = (&observed.security_problem, observed.security_digest) {
        return Err(problem.clone());
    }
    if let Some(service) = &observed.foreign_service {
        let message = format!("the Service {service} belongs to something else");
        return Err(Cause::new("NameTaken", message));
    }
    match observed.volumes.values().find(|volume| volume.storage_url != spec.storage.url) {
        Some(volume) => {
            let message = format!(
                "an earlier Instance of this name left volumes that go with {}; \
                 use that URL, or another name",
                volume.storage_url
            );
            Err(Cause::new("VolumesOfAnotherBucket", message))
        }
        None => Ok(()),
    }
}

fn resources(
    instance: &Instance,
    template: &PodTemplateSpec,
    units: u32,
) -> Result<ResourceRequirements, Cause> {
    let share = f64::from(units.min(UNITS_PER_NODE)) / f64::from(UNITS_PER_NODE);
    let full = &instance.spec.pod_resources_per_1000_units;
    let cpu = amount("podResourcesPer1000Units.cpu", &full.cpu)?;
    let memory = amount("podResourcesPer1000Units.memory", &full.memory)?;
    let size = json!({
        "cpu": format!("{}m", (cpu * share * 1000.0).round().max(1.0)),
        "memory": format!("{}Mi", (memory * share / f64::from(1 << 20)).round()),
    });
    let mut resources: ResourceRequirements = typed(json!({"requests": size, "limits": size}));
    let given = server(template.spec.as_ref()).and_then(|server| server.resources.clone());
    resources.merge_from(given.unwrap_or_default());
    let Size { cpu_millis, memory_bytes } = Size::of(Some(&resources));
    if memory_bytes >> 20 < SMALLEST_POD_MIB {
        return Err(invalid(format!(
            "podResourcesPer1000Units.memory leaves a pod {}Mi, and it needs {SMALLEST_POD_MIB}Mi",
            memory_bytes >> 20
        )));
    }
    match cpu_millis {
        0 => Err(invalid("podTemplate: the server must request some CPU".into())),
        _ => Ok(resources),
    }
}

fn amount(field: &str, value: &Quantity) -> Result<f64, Cause> {
    quantity::parse(value)
        .ok_or_else(|| invalid(format!("{field}: `{}` is not a positive quantity", value.0)))
}

/// A volume cannot change zones, so the volumes' record comes first.
fn zones(named: Option<&[String]>, observed: &Observed) -> Result<Vec<String>, Cause> {
    let mut named = named.map(<[String]>::to_vec);
    if let Some(named) = &mut named {
        named.sort();
        named.dedup();
    }
    let recorded = observed.volumes.values().next().map(|volume| &volume.zones);
    match (recorded, named) {
        (Some(recorded), Some(named)) if *recorded != named => {
            Err(invalid(format!("zones cannot change: the volumes were made for {recorded:?}")))
        }
        (Some(recorded), _) => Ok(recorded.clone()),
        (None, Some(named)) => match named.iter().find(|&zone| !observed.zones.contains(zone)) {
            Some(zone) => Err(invalid(format!("zones: no Kubernetes node is in `{zone}`"))),
            None => Ok(named),
        },
        (None, None) => Ok(observed.zones.iter().take(Slot::ALL.len()).cloned().collect()),
    }
}

fn template(given: Value) -> Result<PodTemplateSpec, Cause> {
    let template: PodTemplateSpec = serde_json::from_value(given.clone())
        .map_err(|error| invalid(format!("podTemplate: {error}")))?;
    match dropped_field(&given, &json!(template)) {
        Some(path) => Err(invalid(format!("podTemplate{path} is not a field of a pod template"))),
        None => Ok(template),
    }
}

/// Parsing skips the fields that it does not know, and a misspelt one must not go unnoticed.
fn dropped_field(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| match kept.get(name) {
            Some(kept) => Some(format!(".{name}{}", dropped_field(value, kept)?)),
            None => (!value.is_null()).then(|| format!(".{name}")),
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            Some(format!("[{index}]{}", dropped_field(item, &kept[index])?))
        }),
        _ => None,
    }
}
