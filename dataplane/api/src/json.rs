//! Messages by reflection, for REST and for filters.

use std::sync::LazyLock;

use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};

/// The services that are served to clients.
pub const SERVICES: [&str; 4] = [
    "google.spanner.v1.Spanner",
    "google.spanner.admin.database.v1.DatabaseAdmin",
    "google.spanner.admin.instance.v1.InstanceAdmin",
    "google.longrunning.Operations",
];

pub static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(toji_proto::DESCRIPTORS).expect("they were compiled with this program")
});

pub fn to_dynamic<M: Name>(message: &M) -> DynamicMessage {
    let descriptor = POOL.get_message_by_name(&M::full_name()).expect("the pool has every message");
    let mut dynamic = DynamicMessage::new(descriptor);
    dynamic.transcode_from(message).expect("a message fits its own descriptor");
    dynamic
}

pub fn to_json(message: &impl Name, options: &SerializeOptions) -> serde_json::Value {
    let json = to_dynamic(message).serialize_with_options(serde_json::value::Serializer, options);
    json.expect("the pool has every message that an Any of ours holds")
}
