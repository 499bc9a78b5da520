//! What each method demands of a credential. The compiler sees to it that none is left out.

use futures::FutureExt;
use futures::future::BoxFuture;
use toji_proto::google::iam::v1::*;
use toji_proto::google::longrunning::operations_server::Operations;
use toji_proto::google::longrunning::*;
use toji_proto::google::spanner::admin::database::v1::database_admin_server::DatabaseAdmin;
use toji_proto::google::spanner::admin::database::v1::*;
use toji_proto::google::spanner::admin::instance::v1::instance_admin_server::InstanceAdmin;
use toji_proto::google::spanner::admin::instance::v1::*;
use toji_proto::google::spanner::v1::spanner_server::Spanner;
use toji_proto::google::spanner::v1::transaction_options::Mode;
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::*;
use tonic::{Request, Status};

use super::Role::{self, Admin, ReadOnly, ReadWrite};
use super::{Credential, EVERYTHING};
use crate::Api;
use crate::spanner::is_read_only_id;
use crate::status::Reply;

/// The services, behind the check of each call's credential.
#[derive(Clone)]
pub struct Guarded(pub(crate) Api);

impl Credential {
    pub(crate) fn may(&self, role: Role, resource: &str) -> Result<(), Status> {
        if self.role >= role && self.covers(resource) {
            return Ok(());
        }
        let database: Vec<_> = resource.split('/').take(6).collect();
        let mut on =
            if resource == EVERYTHING { "every database".into() } else { database.join("/") };
        on.truncate(on.floor_char_boundary(512));
        let name = &self.name;
        Err(Status::permission_denied(format!("The credential {name:?} is not {role:?} on {on}")))
    }
}

/// Even a read takes locks in any transaction but a read-only one.
fn to_begin(options: Option<&TransactionOptions>) -> Role {
    match options.and_then(|options| options.mode.as_ref()) {
        None | Some(Mode::ReadOnly(_)) => ReadOnly,
        Some(Mode::ReadWrite(_) | Mode::PartitionedDml(_)) => ReadWrite,
    }
}

fn to_use(selector: &Option<TransactionSelector>) -> Role {
    match selector.as_ref().and_then(|selector| selector.selector.as_ref()) {
        None => ReadOnly,
        Some(Selector::SingleUse(options) | Selector::Begin(options)) => to_begin(Some(options)),
        Some(Selector::Id(id)) if is_read_only_id(id) => ReadOnly,
        Some(Selector::Id(_)) => ReadWrite,
    }
}

fn to_be_created(request: &CreateDatabaseRequest) -> String {
    let id = toji_sql::parse_create_database(&request.create_statement);
    id.map_or(EVERYTHING.into(), |id| format!("{}/databases/{id}", request.parent))
}

/// Methods of `$service`, each with the role that it needs and the resource that it needs it on,
/// in terms of the request `$r`. With none given, any credential will do.
macro_rules! demand {
    ($service:ident, $r:ident: $($method:ident($request:ty) -> $response:ty $(: $role:expr, $on:expr)?;)+) => {$(
        fn $method<'a, 'b>(&'a self, request: Request<$request>) -> BoxFuture<'b, Reply<$response>>
        where
            'a: 'b,
        {
            $(if let Some(credential) = Credential::of(request.extensions()) {
                let $r = request.get_ref();
                if let Err(refusal) = credential.may($role, $on) {
                    return futures::future::err(refusal).boxed();
                }
            })?
            let user = Credential::of(request.extensions()).map(|own| own.name.as_str().into());
            let call = $service::$method(&self.0, request);
            match user {
                Some(user) => toji_database::as_user(user, call).boxed(),
                None => call,
            }
        }
    )+};
}

/// Methods that are for an administrator of the whole instance.
macro_rules! demand_everything {
    ($service:ident: $($method:ident($request:ty) -> $response:ty;)+) => {
        demand! { $service, _request: $($method($request) -> $response: Admin, EVERYTHING;)+ }
    };
}

impl Spanner for Guarded {
    type ExecuteStreamingSqlStream = <Api as Spanner>::ExecuteStreamingSqlStream;
    type StreamingReadStream = <Api as Spanner>::StreamingReadStream;
    type BatchWriteStream = <Api as Spanner>::BatchWriteStream;
    type FetchCacheUpdateStream = <Api as Spanner>::FetchCacheUpdateStream;

    demand! { Spanner, r:
        create_session(CreateSessionRequest) -> Session: ReadOnly, &r.database;
        batch_create_sessions(BatchCreateSessionsRequest) -> BatchCreateSessionsResponse:
            ReadOnly, &r.database;
        get_session(GetSessionRequest) -> Session: ReadOnly, &r.name;
        // Whoever learns a session's name can delete it.
        list_sessions(ListSessionsRequest) -> ListSessionsResponse: ReadWrite, &r.database;
        delete_session(DeleteSessionRequest) -> (): ReadOnly, &r.name;
        execute_sql(ExecuteSqlRequest) -> ResultSet: to_use(&r.transaction), &r.session;
        execute_streaming_sql(ExecuteSqlRequest) -> Self::ExecuteStreamingSqlStream:
            to_use(&r.transaction), &r.session;
        read(ReadRequest) -> ResultSet: to_use(&r.transaction), &r.session;
        streaming_read(ReadRequest) -> Self::StreamingReadStream:
            to_use(&r.transaction), &r.session;
        partition_query(PartitionQueryRequest) -> PartitionResponse:
            to_use(&r.transaction), &r.session;
        partition_read(PartitionReadRequest) -> PartitionResponse:
            to_use(&r.transaction), &r.session;
        begin_transaction(BeginTransactionRequest) -> Transaction:
            to_begin(r.options.as_ref()), &r.session;
        execute_batch_dml(ExecuteBatchDmlRequest) -> ExecuteBatchDmlResponse: ReadWrite, &r.session;
        commit(CommitRequest) -> CommitResponse: ReadWrite, &r.session;
        rollback(RollbackRequest) -> (): ReadWrite, &r.session;
        batch_write(BatchWriteRequest) -> Self::BatchWriteStream: ReadWrite, &r.session;
        fetch_cache_update(FetchCacheUpdateRequest) -> Self::FetchCacheUpdateStream:
            ReadOnly, &r.database;
    }
}

#[tonic::async_trait]
impl DatabaseAdmin for Guarded {
    /// Lists only the credential's own.
    async fn list_databases(
        &self,
        request: Request<ListDatabasesRequest>,
    ) -> Reply<ListDatabasesResponse> {
        let Some(credential) = Credential::of(request.extensions()).cloned() else {
            return self.0.list_databases(request).await;
        };
        // A page's token is the name of its last database, which must be one of these too.
        let mut request = request.into_inner();
        loop {
            let mut page = self.0.list_databases(Request::new(request.clone())).await?;
            let ListDatabasesResponse { databases, next_page_token } = page.get_mut();
            databases.retain(|database| credential.covers(&database.name));
            match databases.last() {
                _ if next_page_token.is_empty() => return Ok(page),
                Some(last) => {
                    next_page_token.clone_from(&last.name);
                    return Ok(page);
                }
                None => request.page_token.clone_from(next_page_token),
            }
        }
    }

    demand! { DatabaseAdmin, r:
        get_database(GetDatabaseRequest) -> Database: ReadOnly, &r.name;
        get_database_ddl(GetDatabaseDdlRequest) -> GetDatabaseDdlResponse: ReadOnly, &r.database;
        list_database_roles(ListDatabaseRolesRequest) -> ListDatabaseRolesResponse:
            ReadOnly, &r.parent;
        create_database(CreateDatabaseRequest) -> Operation: Admin, &to_be_created(r);
        update_database(UpdateDatabaseRequest) -> Operation:
            Admin, r.database.as_ref().map_or(EVERYTHING, |database| &database.name);
        update_database_ddl(UpdateDatabaseDdlRequest) -> Operation: Admin, &r.database;
        drop_database(DropDatabaseRequest) -> (): Admin, &r.database;
        add_split_points(AddSplitPointsRequest) -> AddSplitPointsResponse: Admin, &r.database;
    }

    demand_everything! { DatabaseAdmin:
        list_database_operations(ListDatabaseOperationsRequest) -> ListDatabaseOperationsResponse;
        set_iam_policy(SetIamPolicyRequest) -> Policy;
        get_iam_policy(GetIamPolicyRequest) -> Policy;
        test_iam_permissions(TestIamPermissionsRequest) -> TestIamPermissionsResponse;
        create_backup(CreateBackupRequest) -> Operation;
        copy_backup(CopyBackupRequest) -> Operation;
        get_backup(GetBackupRequest) -> Backup;
        update_backup(UpdateBackupRequest) -> Backup;
        delete_backup(DeleteBackupRequest) -> ();
        list_backups(ListBackupsRequest) -> ListBackupsResponse;
        restore_database(RestoreDatabaseRequest) -> Operation;
        list_backup_operations(ListBackupOperationsRequest) -> ListBackupOperationsResponse;
        create_backup_schedule(CreateBackupScheduleRequest) -> BackupSchedule;
        get_backup_schedule(GetBackupScheduleRequest) -> BackupSchedule;
        update_backup_schedule(UpdateBackupScheduleRequest) -> BackupSchedule;
        delete_backup_schedule(DeleteBackupScheduleRequest) -> ();
        list_backup_schedules(ListBackupSchedulesRequest) -> ListBackupSchedulesResponse;
        internal_update_graph_operation(InternalUpdateGraphOperationRequest)
            -> InternalUpdateGraphOperationResponse;
    }
}

impl InstanceAdmin for Guarded {
    // Clients look at their instance on the way to their database.
    demand! { InstanceAdmin, r:
        get_instance(GetInstanceRequest) -> Instance;
        get_instance_config(GetInstanceConfigRequest) -> InstanceConfig;
        list_instance_configs(ListInstanceConfigsRequest) -> ListInstanceConfigsResponse;
    }

    demand! { InstanceAdmin, _request:
        list_instances(ListInstancesRequest) -> ListInstancesResponse: ReadOnly, EVERYTHING;
    }

    demand_everything! { InstanceAdmin:
        create_instance(CreateInstanceRequest) -> Operation;
        update_instance(UpdateInstanceRequest) -> Operation;
        delete_instance(DeleteInstanceRequest) -> ();
        move_instance(MoveInstanceRequest) -> Operation;
        create_instance_config(CreateInstanceConfigRequest) -> Operation;
        update_instance_config(UpdateInstanceConfigRequest) -> Operation;
        delete_instance_config(DeleteInstanceConfigRequest) -> ();
        list_instance_config_operations(ListInstanceConfigOperationsRequest)
            -> ListInstanceConfigOperationsResponse;
        get_instance_partition(GetInstancePartitionRequest) -> InstancePartition;
        list_instance_partitions(ListInstancePartitionsRequest) -> ListInstancePartitionsResponse;
        create_instance_partition(CreateInstancePartitionRequest) -> Operation;
        update_instance_partition(UpdateInstancePartitionRequest) -> Operation;
        delete_instance_partition(DeleteInstancePartitionRequest) -> ();
        list_instance_partition_operations(ListInstancePartitionOperationsRequest)
            -> ListInstancePartitionOperationsResponse;
        set_iam_policy(SetIamPolicyRequest) -> Policy;
        get_iam_policy(GetIamPolicyRequest) -> Policy;
        test_iam_permissions(TestIamPermissionsRequest) -> TestIamPermissionsResponse;
    }
}

impl Operations for Guarded {
    demand! { Operations, r:
        list_operations(ListOperationsRequest) -> ListOperationsResponse: ReadOnly, &r.name;
        get_operation(GetOperationRequest) -> Operation: ReadOnly, &r.name;
        wait_operation(WaitOperationRequest) -> Operation: ReadOnly, &r.name;
        cancel_operation(CancelOperationRequest) -> (): Admin, &r.name;
        delete_operation(DeleteOperationRequest) -> (): Admin, &r.name;
    }
}
