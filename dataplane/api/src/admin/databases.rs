use prost::Message;
use toji_database::{Bound, DatabaseInfo, Error, Result, limits, names};
use toji_encoding::Timestamp;
use toji_proto::google::iam::v1 as iam;
use toji_proto::google::longrunning::Operation;
use toji_proto::google::spanner::admin::database::v1::database_admin_server::DatabaseAdmin;
use toji_proto::google::spanner::admin::database::v1::*;
use tonic::Request;

use super::{Pager, backups};
use crate::status::{Reply, reply, unimplemented_methods};
use crate::{Api, Services, time};

pub const DROP_PROTECTION: &str = "enable_drop_protection";

pub fn to_wire(info: &DatabaseInfo, now: Timestamp) -> Database {
    Database {
        name: info.name.clone(),
        state: database::State::Ready.into(),
        create_time: info.created.map(time::to_wire),
        version_retention_period: info.retention.text.clone(),
        earliest_version_time: Some(time::to_wire(info.earliest_version(now))),
        database_dialect: DatabaseDialect::GoogleStandardSql.into(),
        enable_drop_protection: info.drop_protection,
        restore_info: info.restored_from.as_ref().map(|backup| RestoreInfo {
            source_type: RestoreSourceType::Backup.into(),
            source_info: Some(restore_info::SourceInfo::BackupInfo(backups::info_to_wire(backup))),
        }),
        ..Database::default()
    }
}

impl Services {
    async fn describe_database(&self, name: &str) -> Result<Database> {
        Ok(to_wire(&self.databases.database_info(name).await?, self.databases.now().await?))
    }

    async fn find_databases(
        &self,
        request: &ListDatabasesRequest,
    ) -> Result<ListDatabasesResponse> {
        let pager = Pager::new(request.page_size, &request.page_token)?;
        let mut found = self.databases.databases(&request.parent, pager.page()).await?;
        let next_page_token = pager.cut(&mut found, |info| &info.name);
        let now = self.databases.now().await?;
        Ok(ListDatabasesResponse {
            databases: found.iter().map(|info| to_wire(info, now)).collect(),
            next_page_token,
        })
    }

    async fn new_database(
        &self,
        request: CreateDatabaseRequest,
    ) -> Result<toji_database::Operation> {
        limits::REQUEST_BYTES.check(request.encoded_len())?;
        names::INSTANCE.check(&request.parent)?;
        match DatabaseDialect::try_from(request.database_dialect) {
            Ok(DatabaseDialect::Postgresql) => {
                return Err(Error::unimplemented("the PostgreSQL dialect"));
            }
            Err(_) => return Err(Error::invalid("Unknown database_dialect")),
            Ok(_) => {}
        }
        if request.encryption_config.is_some_and(|config| config != EncryptionConfig::default()) {
            return Err(Error::unimplemented("customer-managed encryption keys"));
        }
        let id = toji_sql::parse_create_database(&request.create_statement)?;
        let name = format!("{}/databases/{id}", request.parent);
        self.databases
            .create_database(&name, request.extra_statements, request.proto_descriptors)
            .await
    }

    async fn change_database(
        &self,
        request: UpdateDatabaseRequest,
    ) -> Result<toji_database::Operation> {
        let database =
            request.database.ok_or_else(|| Error::invalid("UpdateDatabase needs a database"))?;
        if request.update_mask.is_none_or(|mask| mask.paths != [DROP_PROTECTION]) {
            return Err(Error::invalid(format!(
                "update_mask must name {DROP_PROTECTION}, the one field that can be updated"
            )));
        }
        self.databases.protect_database(&database.name, database.enable_drop_protection).await
    }

    async fn change_schema(
        &self,
        request: &UpdateDatabaseDdlRequest,
    ) -> Result<toji_database::Operation> {
        limits::REQUEST_BYTES.check(request.encoded_len())?;
        if request.statements.is_empty() {
            return Err(Error::invalid("UpdateDatabaseDdl needs at least one statement"));
        }
        let id = Some(request.operation_id.as_str()).filter(|id| !id.is_empty());
        self.databases
            .update_ddl(&request.database, id, &request.statements, &request.proto_descriptors)
            .await
    }

    async fn pin_splits(&self, request: &AddSplitPointsRequest) -> Result<()> {
        let mut points = Vec::new();
        for own in &request.split_points {
            points.push((
                own,
                own.expire_time.map(|at| time::from_wire(at, "expire_time")).transpose()?,
            ));
        }
        self.databases.add_split_points(&request.database, &points).await
    }

    async fn find_database_operations(
        &self,
        request: &ListDatabaseOperationsRequest,
    ) -> Result<ListDatabaseOperationsResponse> {
        self.databases.instance(&request.parent).await?;
        let pager = Pager::new(request.page_size, &request.page_token)?;
        let prefix = format!("{}/databases/", request.parent);
        let (operations, next_page_token) =
            self.find_operations(&prefix, &request.filter, pager).await?;
        Ok(ListDatabaseOperationsResponse { operations, next_page_token })
    }
}

#[tonic::async_trait]
impl DatabaseAdmin for Api {
    async fn list_databases(
        &self,
        request: Request<ListDatabasesRequest>,
    ) -> Reply<ListDatabasesResponse> {
        reply(self.find_databases(request.get_ref()).await)
    }

    async fn create_database(&self, request: Request<CreateDatabaseRequest>) -> Reply<Operation> {
        self.operation_reply(self.new_database(request.into_inner()).await)
    }

    async fn get_database(&self, request: Request<GetDatabaseRequest>) -> Reply<Database> {
        reply(self.describe_database(&request.get_ref().name).await)
    }

    async fn update_database(&self, request: Request<UpdateDatabaseRequest>) -> Reply<Operation> {
        self.operation_reply(self.change_database(request.into_inner()).await)
    }

    async fn update_database_ddl(
        &self,
        request: Request<UpdateDatabaseDdlRequest>,
    ) -> Reply<Operation> {
        self.operation_reply(self.change_schema(request.get_ref()).await)
    }

    async fn drop_database(&self, request: Request<DropDatabaseRequest>) -> Reply<()> {
        reply(self.databases.drop_database(&request.get_ref().database).await)
    }

    async fn get_database_ddl(
        &self,
        request: Request<GetDatabaseDdlRequest>,
    ) -> Reply<GetDatabaseDdlResponse> {
        let snapshot = self.databases.snapshot(&request.get_ref().database, Bound::Strong).await;
        reply(snapshot.map(|snapshot| {
            let bundle = snapshot.database.schema.proto_bundle.as_ref();
            let proto_descriptors =
                bundle.map(|bundle| bundle.descriptors.clone()).unwrap_or_default();
            GetDatabaseDdlResponse { statements: snapshot.database.ddl(), proto_descriptors }
        }))
    }

    async fn list_database_operations(
        &self,
        request: Request<ListDatabaseOperationsRequest>,
    ) -> Reply<ListDatabaseOperationsResponse> {
        reply(self.find_database_operations(request.get_ref()).await)
    }

    async fn add_split_points(
        &self,
        request: Request<AddSplitPointsRequest>,
    ) -> Reply<AddSplitPointsResponse> {
        reply(self.pin_splits(request.get_ref()).await.map(|()| AddSplitPointsResponse {}))
    }

    async fn create_backup(&self, request: Request<CreateBackupRequest>) -> Reply<Operation> {
        self.operation_reply(self.new_backup(request.into_inner()).await)
    }

    async fn copy_backup(&self, request: Request<CopyBackupRequest>) -> Reply<Operation> {
        self.operation_reply(self.new_copy(request.into_inner()).await)
    }

    async fn get_backup(&self, request: Request<GetBackupRequest>) -> Reply<Backup> {
        reply(
            self.databases.backup(&request.get_ref().name).await.map(|own| backups::to_wire(&own)),
        )
    }

    async fn update_backup(&self, request: Request<UpdateBackupRequest>) -> Reply<Backup> {
        reply(self.change_backup(request.into_inner()).await)
    }

    async fn delete_backup(&self, request: Request<DeleteBackupRequest>) -> Reply<()> {
        reply(self.databases.delete_backup(&request.get_ref().name).await)
    }

    async fn list_backups(
        &self,
        request: Request<ListBackupsRequest>,
    ) -> Reply<ListBackupsResponse> {
        reply(self.find_backups(request.get_ref()).await)
    }

    async fn list_backup_operations(
        &self,
        request: Request<ListBackupOperationsRequest>,
    ) -> Reply<ListBackupOperationsResponse> {
        reply(self.find_backup_operations(request.get_ref()).await)
    }

    async fn restore_database(&self, request: Request<RestoreDatabaseRequest>) -> Reply<Operation> {
        self.operation_reply(self.restore(request.into_inner()).await)
    }

    async fn create_backup_schedule(
        &self,
        request: Request<CreateBackupScheduleRequest>,
    ) -> Reply<BackupSchedule> {
        reply(self.new_schedule(request.into_inner()).await)
    }

    async fn get_backup_schedule(
        &self,
        request: Request<GetBackupScheduleRequest>,
    ) -> Reply<BackupSchedule> {
        reply(
            self.databases
                .backup_schedule(&request.get_ref().name)
                .await
                .map(backups::schedule_to_wire),
        )
    }

    async fn update_backup_schedule(
        &self,
        request: Request<UpdateBackupScheduleRequest>,
    ) -> Reply<BackupSchedule> {
        reply(self.change_schedule(request.into_inner()).await)
    }

    async fn delete_backup_schedule(
        &self,
        request: Request<DeleteBackupScheduleRequest>,
    ) -> Reply<()> {
        reply(self.databases.delete_backup_schedule(&request.get_ref().name).await)
    }

    async fn list_backup_schedules(
        &self,
        request: Request<ListBackupSchedulesRequest>,
    ) -> Reply<ListBackupSchedulesResponse> {
        reply(self.find_schedules(request.get_ref()).await)
    }

    unimplemented_methods! {
        "IAM policies":
            set_iam_policy(iam::SetIamPolicyRequest) -> iam::Policy,
            get_iam_policy(iam::GetIamPolicyRequest) -> iam::Policy,
            test_iam_permissions(iam::TestIamPermissionsRequest) -> iam::TestIamPermissionsResponse;
        "database roles":
            list_database_roles(ListDatabaseRolesRequest) -> ListDatabaseRolesResponse;
        "property graphs":
            internal_update_graph_operation(InternalUpdateGraphOperationRequest)
                -> InternalUpdateGraphOperationResponse;
    }
}
