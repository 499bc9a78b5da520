use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_schema::{Code, Error, Result};

use crate::names::{self, DEFAULT_INSTANCE, INSTANCE, PROJECT};
use crate::records::{Edit, Kind, Record};
use crate::{DatabaseInfo, Databases, Operation, OperationKind, Page};

/// A name that groups databases. Its size is only what its creator asked for: every such instance
/// shares the one real capacity.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub name: String,
    pub config: String,
    pub display_name: String,
    pub processing_units: u32,
    pub edition: i32,
    pub labels: BTreeMap<String, String>,
    pub created: Option<Timestamp>,
    pub updated: Option<Timestamp>,
}

impl Record for Instance {
    const KIND: Kind = Kind::Instance;

    fn committed_at(&mut self, timestamp: Timestamp) {
        self.created.get_or_insert(timestamp);
        self.updated = Some(timestamp);
    }
}

impl Instance {
    /// The default instance has no record until someone changes it.
    fn or_default(stored: Option<Self>, name: &str) -> Result<Self> {
        let default =
            || Self { name: name.into(), display_name: "default".into(), ..Self::default() };
        stored
            .or_else(|| (name == DEFAULT_INSTANCE).then(default))
            .ok_or_else(|| INSTANCE.not_found(name))
    }
}

impl Edit {
    pub(crate) async fn instance(&self, name: &str) -> Result<Instance> {
        INSTANCE.check(name)?;
        Instance::or_default(self.get(name).await?, name)
    }
}

impl Databases {
    pub async fn instance(&self, name: &str) -> Result<Instance> {
        INSTANCE.check(name)?;
        Instance::or_default(self.get(name).await?, name)
    }

    pub async fn instances(
        &self,
        project: &str,
        page: Page<'_>,
        keep: impl Fn(&Instance) -> bool,
    ) -> Result<Vec<Instance>> {
        PROJECT.check(project)?;
        let named = |instance: &Instance| instance.name != DEFAULT_INSTANCE && keep(instance);
        let mut found = self.list(&format!("{project}/instances/"), page, named).await?;
        if project == names::parent(DEFAULT_INSTANCE) && page.after < DEFAULT_INSTANCE {
            found.extend(Some(self.instance(DEFAULT_INSTANCE).await?).filter(&keep));
            found.sort_by(|a, b| a.name.cmp(&b.name));
            found.truncate(page.size);
        }
        Ok(found)
    }

    pub async fn create_instance(&self, instance: &Instance) -> Result<Operation> {
        let name = &instance.name;
        INSTANCE.check(name)?;
        names::check_new_id("instance", names::id(name), 2..=64, "-")?;
        self.edit(|mut edit| async move {
            if name == DEFAULT_INSTANCE || edit.get::<Instance>(name).await?.is_some() {
                let message = format!("Instance already exists: {name}");
                return Err(Error::new(Code::AlreadyExists, message));
            }
            edit.put(name, instance);
            self.commit_operation(edit, name, OperationKind::CreateInstance(instance.clone())).await
        })
        .await
    }

    pub async fn update_instance(
        &self,
        name: &str,
        update: impl Fn(&mut Instance) -> Result<()>,
    ) -> Result<Operation> {
        let update = &update;
        self.edit(|mut edit| async move {
            let mut instance = edit.instance(name).await?;
            update(&mut instance)?;
            edit.put(name, &instance);
            self.commit_operation(edit, name, OperationKind::UpdateInstance(instance)).await
        })
        .await
    }

    /// Drops its databases with it.
    pub async fn delete_instance(&self, name: &str) -> Result<()> {
        if name == DEFAULT_INSTANCE {
            return Err(Error::precondition(format!(
                "{name} always exists, and cannot be deleted"
            )));
        }
        self.edit(|mut edit| async move {
            edit.instance(name).await?;
            edit.check_has_no_backups(name).await?;
            for database in edit.list::<DatabaseInfo>(&format!("{name}/databases/")).await? {
                edit.drop_database(&database)?;
            }
            edit.delete(Instance::key(name));
            edit.delete_range(Operation::under(&format!("{name}/operations/")));
            edit.commit().await.map(drop)
        })
        .await
    }
}
