use std::sync::Arc;

use prost::Message;
use prost_reflect::DescriptorPool;
use prost_types::FileDescriptorSet;
use toji_schema::{Code, Error, ProtoBundle, Result};

use super::Editor;

fn decode(descriptors: &[u8]) -> Result<FileDescriptorSet> {
    FileDescriptorSet::decode(descriptors).map_err(|error| {
        Error::invalid(format!("proto_descriptors is not a FileDescriptorSet: {error}"))
    })
}

fn pool(files: FileDescriptorSet) -> Result<DescriptorPool> {
    DescriptorPool::from_file_descriptor_set(files)
        .map_err(|error| Error::invalid(format!("proto_descriptors is invalid: {error}")))
}

impl Editor {
    pub(super) fn take_bundle(&mut self) -> Result<Arc<ProtoBundle>> {
        self.schema
            .proto_bundle
            .take()
            .ok_or_else(|| Error::precondition("The database has no proto bundle."))
    }

    pub(super) fn create_bundle(&mut self, types: &[String], descriptors: &[u8]) -> Result<()> {
        let empty = ProtoBundle { types: Default::default(), descriptors: Vec::new() };
        if self.schema.proto_bundle.replace(Arc::new(empty)).is_some() {
            return Err(Error::precondition("The database already has a proto bundle."));
        }
        self.alter_bundle([types, &[], &[]], descriptors)
    }

    pub(super) fn alter_bundle(
        &mut self,
        [insert, update, delete]: [&[String]; 3],
        descriptors: &[u8],
    ) -> Result<()> {
        let mut bundle = Arc::unwrap_or_clone(self.take_bundle()?);
        if let Some(name) = update.iter().chain(delete).find(|name| !bundle.types.contains(*name)) {
            return Err(Error::not_found(format!("Type {name} is not in the proto bundle.")));
        }
        if let Some(name) = insert.iter().find(|name| !bundle.types.insert(name.to_string())) {
            return Err(Error::new(
                Code::AlreadyExists,
                format!("Type {name} is already in the proto bundle."),
            ));
        }
        bundle.types.retain(|name| !delete.contains(name));
        // New files replace those of the same names, and the others stay for the types that need them.
        let mut files = decode(descriptors)?;
        let mut old = decode(&bundle.descriptors)?.file;
        old.retain(|old| files.file.iter().all(|new| new.name != old.name));
        bundle.descriptors =
            [descriptors, &FileDescriptorSet { file: old.clone() }.encode_to_vec()].concat();
        files.file.extend(old);
        let pool = pool(files)?;
        let is_missing = |name: &&String| {
            pool.get_message_by_name(name).is_none() && pool.get_enum_by_name(name).is_none()
        };
        if let Some(name) = bundle.types.iter().find(is_missing) {
            return Err(Error::not_found(format!(
                "Type {name} is not defined in proto_descriptors."
            )));
        }
        self.schema.proto_bundle = Some(Arc::new(bundle));
        Ok(())
    }
}
