//! The bodies of functions on their way to another pod, where each goes by its name and signature.

use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{AggregateBody, Body, Call, Function, LIBRARY, find};

fn name_of(
    function: &'static Function,
    is_it: impl Fn(&Body) -> bool,
) -> Option<(&'static str, &'static str)> {
    let signature = function.signatures.iter().find(|signature| is_it(&signature.body))?;
    Some((function.name, &signature.text.0))
}

fn named((name, parameters): (String, String)) -> Option<(&'static Function, &'static Body)> {
    let function = find(&name)?;
    let signature = function.signatures.iter().find(|own| own.text.0 == parameters)?;
    Some((function, &signature.body))
}

impl Serialize for Call {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_it = |body: &Body| matches!(body, Body::Scalar { run, .. } if std::ptr::addr_eq(&**run, self.run));
        (name_of(self.function, is_it), self.safe).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Call {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, safe) = <(Option<_>, bool)>::deserialize(deserializer)?;
        match name.and_then(named) {
            Some((function, Body::Scalar { run, strict })) => {
                Ok(Self { function, run: &**run, strict: *strict, safe, prepared: OnceLock::new() })
            }
            _ => Err(D::Error::custom("no such function")),
        }
    }
}

pub fn serialize<S: Serializer>(body: &&AggregateBody, serializer: S) -> Result<S::Ok, S::Error> {
    let is_it = |own: &Body| matches!(own, Body::Aggregate(own) if std::ptr::eq(own, *body));
    LIBRARY.functions.iter().find_map(|function| name_of(function, is_it)).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<&'static AggregateBody, D::Error> {
    match Option::deserialize(deserializer)?.and_then(named) {
        Some((_, Body::Aggregate(body))) => Ok(body),
        _ => Err(D::Error::custom("no such aggregate")),
    }
}
