use std::sync::{Arc, OnceLock};

use prost_reflect::{DescriptorPool, EnumDescriptor, MessageDescriptor};
use toji_schema::{Error, ProtoBundle, Result, Schema, Type};

use crate::functions::Zone;

/// What a database's definition means to its expressions.
#[derive(Debug)]
pub struct Settings {
    pub zone: Zone,
    pub zone_name: Arc<str>,
    bundle: Option<Arc<ProtoBundle>>,
    /// Decoded on first use, since most statements need no descriptor.
    pool: OnceLock<DescriptorPool>,
}

impl Settings {
    pub fn of(schema: &Schema) -> Result<Self> {
        let zone = schema.text_option("default_time_zone").unwrap_or("America/Los_Angeles");
        Ok(Self { bundle: schema.proto_bundle.clone(), ..Self::in_zone(zone)? })
    }

    /// With no proto bundle.
    pub fn in_zone(name: &str) -> Result<Self> {
        let zone = Zone::parse(name)?;
        Ok(Self { zone, zone_name: name.into(), bundle: None, pool: OnceLock::new() })
    }

    fn pool(&self) -> &DescriptorPool {
        self.pool.get_or_init(|| {
            let decode =
                |bundle: &Arc<ProtoBundle>| DescriptorPool::decode(&*bundle.descriptors).ok();
            self.bundle.as_ref().and_then(decode).unwrap_or_default()
        })
    }

    /// The message or enum with this name, if the proto bundle lists it.
    pub fn named_type(&self, name: &str) -> Option<Type> {
        let listed = self.bundle.as_ref()?.types.contains(name);
        let kind = if self.message(name).is_ok() { Type::Proto } else { Type::Enum };
        listed.then(|| kind(name.into()))
    }

    pub fn message(&self, name: &str) -> Result<MessageDescriptor> {
        self.pool().get_message_by_name(name).ok_or_else(|| type_not_found(name))
    }

    pub fn enumeration(&self, name: &str) -> Result<EnumDescriptor> {
        self.pool().get_enum_by_name(name).ok_or_else(|| type_not_found(name))
    }
}

pub fn type_not_found(name: &str) -> Error {
    Error::invalid(format!("Type not found: {name}"))
}
