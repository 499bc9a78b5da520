use std::time::Duration;

use toji_database::{self as database, DdlProgress, Error, OperationKind, Result, names};
use toji_proto::google::longrunning::operations_server::Operations;
use toji_proto::google::longrunning::*;
use toji_proto::google::spanner::admin::database::v1 as databases;
use toji_proto::google::spanner::admin::instance::v1 as instances;
use tonic::Request;

use super::{Filter, Pager, backups};
use crate::status::{self, Reply, any, reply};
use crate::{Api, Services, time};

const POLL_EVERY: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl Services {
    pub(super) fn operation_to_wire(&self, operation: &database::Operation) -> Operation {
        let start_time = Some(time::to_wire(operation.started));
        let end_time = Some(time::to_wire(operation.updated));
        let progress =
            Some(databases::OperationProgress { progress_percent: 100, start_time, end_time });
        let (metadata, response) = match &operation.kind {
            OperationKind::CreateInstance(instance) => {
                let instance = self.instance_to_wire(instance);
                let response = any(&instance);
                let instance = Some(instance);
                (
                    any(&instances::CreateInstanceMetadata {
                        instance,
                        start_time,
                        end_time,
                        ..Default::default()
                    }),
                    response,
                )
            }
            OperationKind::UpdateInstance(instance) => {
                let instance = self.instance_to_wire(instance);
                let response = any(&instance);
                let instance = Some(instance);
                (
                    any(&instances::UpdateInstanceMetadata {
                        instance,
                        start_time,
                        end_time,
                        ..Default::default()
                    }),
                    response,
                )
            }
            OperationKind::CreateDatabase(info) => {
                let metadata = databases::CreateDatabaseMetadata { database: info.name.clone() };
                (any(&metadata), any(&super::databases::to_wire(info, operation.updated)))
            }
            OperationKind::UpdateDatabase(info) => {
                let database = super::databases::to_wire(info, operation.updated);
                let response = any(&database);
                let update_mask = Some(prost_types::FieldMask {
                    paths: vec![super::databases::DROP_PROTECTION.into()],
                });
                let metadata = databases::UpdateDatabaseMetadata {
                    request: Some(databases::UpdateDatabaseRequest {
                        database: Some(database),
                        update_mask,
                    }),
                    progress,
                    cancel_time: None,
                };
                (any(&metadata), response)
            }
            OperationKind::CreateBackup(backup) => {
                let (name, database) = (backup.name.clone(), backup.database.clone());
                let metadata =
                    databases::CreateBackupMetadata { name, database, progress, cancel_time: None };
                (any(&metadata), any(&backups::to_wire(backup)))
            }
            OperationKind::CopyBackup(backup, source) => {
                let (name, source_backup) = (backup.name.clone(), source.clone());
                let metadata = databases::CopyBackupMetadata {
                    name,
                    source_backup,
                    progress,
                    cancel_time: None,
                };
                (any(&metadata), any(&backups::to_wire(backup)))
            }
            OperationKind::RestoreDatabase(info) => {
                let source = info.restored_from.as_ref().map(backups::info_to_wire);
                let metadata = databases::RestoreDatabaseMetadata {
                    name: info.name.clone(),
                    source_type: databases::RestoreSourceType::Backup.into(),
                    source_info: source
                        .map(databases::restore_database_metadata::SourceInfo::BackupInfo),
                    progress,
                    ..Default::default()
                };
                (any(&metadata), any(&super::databases::to_wire(info, operation.updated)))
            }
            OperationKind::UpdateDdl(progress) => {
                (any(&ddl_metadata(operation, progress)), any(&()))
            }
        };
        let result = operation.outcome.as_ref().map(|outcome| match outcome {
            Ok(()) => operation::Result::Response(response),
            Err(error) => operation::Result::Error(status::to_proto(error)),
        });
        Operation {
            name: operation.name.clone(),
            metadata: Some(metadata),
            done: result.is_some(),
            result,
        }
    }

    pub(super) fn operation_reply(
        &self,
        operation: Result<database::Operation>,
    ) -> Reply<Operation> {
        reply(operation.map(|operation| self.operation_to_wire(&operation)))
    }

    /// A page of the operations whose names begin with `prefix`, and the token of the next.
    pub(super) async fn find_operations(
        &self,
        prefix: &str,
        filter: &str,
        pager: Pager<'_>,
    ) -> Result<(Vec<Operation>, String)> {
        let filter = Filter::parse(filter, &["name", "done", "metadata", "error", "response"])?;
        let keep =
            |operation: &database::Operation| filter.accepts(&self.operation_to_wire(operation));
        let mut found = self.databases.operations(prefix, pager.page(), keep).await?;
        let token = pager.cut(&mut found, |operation| &operation.name);
        Ok((found.iter().map(|operation| self.operation_to_wire(operation)).collect(), token))
    }

    async fn list_own_operations(
        &self,
        request: &ListOperationsRequest,
    ) -> Result<ListOperationsResponse> {
        let owner = request.name.strip_suffix("/operations").unwrap_or(&request.name);
        match names::INSTANCE.check(owner) {
            Ok(()) => drop(self.databases.instance(owner).await?),
            Err(_) if names::BACKUP.check(owner).is_ok() => {
                drop(self.databases.backup(owner).await?)
            }
            Err(_) => drop(self.databases.database_info(owner).await?),
        }
        let pager = Pager::new(request.page_size, &request.page_token)?;
        let (operations, next_page_token) =
            self.find_operations(&format!("{owner}/operations/"), &request.filter, pager).await?;
        Ok(ListOperationsResponse { operations, next_page_token, unreachable: Vec::new() })
    }

    async fn await_operation(&self, request: &WaitOperationRequest) -> Result<database::Operation> {
        let timeout =
            request.timeout.map(|timeout| time::duration(timeout, "timeout")).transpose()?;
        let deadline = self.env.now() + timeout.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT);
        loop {
            let operation = self.databases.operation(&request.name).await?;
            if operation.outcome.is_some() || self.env.now() >= deadline {
                return Ok::<_, Error>(operation);
            }
            self.env.sleep(POLL_EVERY).await;
        }
    }
}

fn ddl_metadata(
    operation: &database::Operation,
    ddl: &DdlProgress,
) -> databases::UpdateDatabaseDdlMetadata {
    let commits = ddl.statements.iter().map_while(|statement| statement.committed);
    let commit_timestamps: Vec<_> = commits.map(time::to_wire).collect();
    let starts = std::iter::once(time::to_wire(operation.started)).chain(commit_timestamps.clone());
    let progress = starts.take(ddl.statements.len()).enumerate().map(|(at, start)| {
        databases::OperationProgress {
            progress_percent: if at < ddl.applied { 100 } else { ddl.percent.into() },
            start_time: Some(start),
            end_time: commit_timestamps.get(at).copied(),
        }
    });
    let actions = ddl.statements.iter().map(|statement| databases::DdlStatementActionInfo {
        action: statement.action.clone(),
        entity_type: statement.entity_type.clone(),
        entity_names: statement.entity_names.clone(),
    });
    databases::UpdateDatabaseDdlMetadata {
        database: names::parent(&operation.name).into(),
        statements: ddl.statements.iter().map(|statement| statement.text.clone()).collect(),
        progress: progress.collect(),
        actions: actions.collect(),
        commit_timestamps,
        throttled: false,
    }
}

#[tonic::async_trait]
impl Operations for Api {
    async fn list_operations(
        &self,
        request: Request<ListOperationsRequest>,
    ) -> Reply<ListOperationsResponse> {
        reply(self.list_own_operations(request.get_ref()).await)
    }

    async fn get_operation(&self, request: Request<GetOperationRequest>) -> Reply<Operation> {
        self.operation_reply(self.databases.operation(&request.get_ref().name).await)
    }

    async fn delete_operation(&self, request: Request<DeleteOperationRequest>) -> Reply<()> {
        reply(self.databases.delete_operation(&request.get_ref().name).await)
    }

    async fn cancel_operation(&self, request: Request<CancelOperationRequest>) -> Reply<()> {
        reply(self.databases.cancel_operation(&request.get_ref().name).await)
    }

    async fn wait_operation(&self, request: Request<WaitOperationRequest>) -> Reply<Operation> {
        self.operation_reply(self.await_operation(request.get_ref()).await)
    }
}
