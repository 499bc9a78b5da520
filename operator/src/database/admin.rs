//! One database, through the admin API, which the internal port serves too.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use toji_proto::google::{
    longrunning::{GetOperationRequest, Operation, operation, operations_client::OperationsClient},
    spanner::admin::database::v1::{
        CreateDatabaseRequest, DropDatabaseRequest, GetDatabaseRequest, UpdateDatabaseDdlRequest,
        database_admin_client::DatabaseAdminClient,
    },
};
use tonic::{Code, Status, transport::Channel};

use super::Statement;
use crate::{
    conditions::Cause,
    pod_channel::{self, PeerIdentity},
};

const PARENT: &str = "projects/default/instances/default";

pub struct Admin {
    databases: DatabaseAdminClient<Channel>,
    operations: OperationsClient<Channel>,
    id: String,
    pub name: String,
}

impl Admin {
    pub fn new(pod: &Pod, identity: Option<&PeerIdentity>, id: String) -> Option<Self> {
        let channel = pod_channel::open(pod, identity, Duration::from_secs(10))?;
        Some(Self {
            databases: DatabaseAdminClient::new(channel.clone()),
            operations: OperationsClient::new(channel),
            name: format!("{PARENT}/databases/{id}"),
            id,
        })
    }

    pub async fn exists(&mut self) -> Result<bool, Cause> {
        let request = GetDatabaseRequest { name: self.name.clone() };
        Ok(found(self.databases.get_database(request).await)?.is_some())
    }

    pub async fn create(&mut self) -> Result<(), Cause> {
        let request = CreateDatabaseRequest {
            parent: PARENT.into(),
            create_statement: format!("CREATE DATABASE `{}`", self.id),
            ..Default::default()
        };
        outcome(self.databases.create_database(request).await?.into_inner())
    }

    pub async fn delete(&mut self) -> Result<(), Cause> {
        let request = DropDatabaseRequest { database: self.name.clone() };
        found(self.databases.drop_database(request).await).map(drop)
    }

    /// Starts the statement unless it has been started. `Ok` once it is done.
    pub async fn apply(&mut self, statement: &Statement<'_>) -> Result<(), Cause> {
        let operation_id = format!("kubernetes_{}", statement.digest);
        let name = format!("{}/operations/{operation_id}", self.name);
        if let Some(started) =
            found(self.operations.get_operation(GetOperationRequest { name }).await)?
        {
            return outcome(started.into_inner());
        }
        let request = UpdateDatabaseDdlRequest {
            database: self.name.clone(),
            statements: vec![statement.text.into()],
            operation_id,
            ..Default::default()
        };
        outcome(self.databases.update_database_ddl(request).await?.into_inner())
    }
}

fn found<T>(answer: Result<T, Status>) -> Result<Option<T>, Cause> {
    match answer {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

fn outcome(operation: Operation) -> Result<(), Cause> {
    match operation.result {
        Some(operation::Result::Error(status)) => Err(Cause::new("Failed", status.message)),
        _ if operation.done => Ok(()),
        _ => Err(Cause::new("Applying", format!("{} is running", operation.name))),
    }
}

impl From<Status> for Cause {
    fn from(status: Status) -> Self {
        Self::new(format!("{:?}", status.code()), status.message())
    }
}
