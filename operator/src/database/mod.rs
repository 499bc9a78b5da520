//! The `Database` resource: makes a database, applies each of its statements once, and schedules
//! its backups.

mod admin;
mod history;
mod resource;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use tonic::transport::Channel;

use crate::{
    conditions::{self, Cause},
    instance::{DeletionPolicy, Instance},
    managed::Managed,
};
use admin::Admin;
pub use history::{Statement, pending, rewind};
pub use resource::{Database, DatabaseStatus};

impl Managed for Database {
    const FINALIZER: &str = "toji.dev/drop-database";
    const LOOK_EVERY: Duration = Duration::from_secs(10);

    fn instance(&self) -> &str {
        &self.spec.instance
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn conditions(status: &mut DatabaseStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    async fn advance(
        &self,
        instance: &Instance,
        admin: Channel,
        status: &mut DatabaseStatus,
    ) -> Result<Cause, Cause> {
        let (mut admin, ddl) = (self.admin(admin), &self.spec.ddl);
        if let Some(checkpoint) = instance.fell_back_to() {
            rewind(ddl, status, checkpoint)?;
        }
        if !admin.exists().await? {
            // An empty database in its place would hide the loss.
            if status.applied_statements > 0 {
                let message =
                    "something else dropped the database; recreate this resource to start over";
                return Err(Cause::new("Dropped", message));
            }
            admin.create().await?;
        }
        // A mistake in the schedule holds up no statement, nor the other way round.
        let scheduled = admin.schedule(self.spec.backups.as_ref()).await;
        for statement in pending(ddl, status)? {
            let field = format!("ddl[{}]", status.applied_statements);
            admin.apply(&statement).await.map_err(|cause| cause.about(&field))?;
            status.applied_statements += 1;
            status.applied_digest = statement.digest;
            status.applied_times.push(Time(conditions::now()));
        }
        scheduled.map_err(|cause| cause.about("backups"))?;
        Ok(Cause::new("Ready", format!("{} has every statement applied", admin.name)))
    }

    async fn remove(&self, admin: Channel) -> Result<(), Cause> {
        self.admin(admin).delete().await
    }
}

impl Database {
    fn admin(&self, channel: Channel) -> Admin {
        Admin::new(channel, self.spec.name.clone().unwrap_or_else(|| self.name_any()))
    }
}
