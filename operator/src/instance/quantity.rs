//! Kubernetes' quantities as numbers.

use k8s_openapi::{
    api::core::v1::ResourceRequirements, apimachinery::pkg::api::resource::Quantity,
};
use serde::{Deserialize, Serialize};

const SUFFIXES: [(&str, f64); 11] = [
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
];

/// `None` unless it is a positive amount.
pub fn parse(Quantity(text): &Quantity) -> Option<f64> {
    let (number, unit) = SUFFIXES
        .iter()
        .find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * unit).filter(|&amount| amount > 0.0 && amount < 1e18)
}

/// What a pod's server requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

impl Size {
    pub fn of(resources: Option<&ResourceRequirements>) -> Self {
        let request = |name: &str| parse(resources?.requests.as_ref()?.get(name)?);
        Self {
            cpu_millis: (request("cpu").unwrap_or(0.0) * 1000.0).round() as u64,
            memory_bytes: request("memory").unwrap_or(0.0).round() as u64,
        }
    }
}
