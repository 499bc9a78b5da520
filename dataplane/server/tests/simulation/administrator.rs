//! What goes on beside the players: moves on command, resizing, stopping, indexes, backups and loads.

use std::time::Duration;

use futures::future::join_all;
use toji_encoding::key::{self, DatabaseId, Direction, Part};
use toji_proto::google::longrunning::GetOperationRequest;
use toji_proto::google::longrunning::operation::Result as Outcome;
use toji_proto::google::longrunning::operations_client::OperationsClient;
use toji_proto::google::spanner::admin::database::v1::database_admin_client::DatabaseAdminClient;
use toji_proto::google::spanner::admin::database::v1::*;
use toji_proto::toji::v1::control_client::ControlClient;
use toji_proto::toji::v1::{MoveRangeRequest, ResizeRequest, StopRequest};
use tokio::time::{sleep, timeout};
use tonic::{Code, Response, Status};

use crate::client::{Client, Txn, is_too_old, micros, resend, wire};
use crate::game::{DATABASE, Game, INSTANCE, USERS};
use crate::world::NEW_YEAR_2030;

const PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Chore {
    MoveRanges,
    BuildIndexes,
    BackUp,
    Load,
}

impl Chore {
    pub const ALL: [Self; 4] = [Self::MoveRanges, Self::BuildIndexes, Self::BackUp, Self::Load];
}

impl Game {
    pub async fn administer(&self) {
        let repeat = async |&chore: &Chore| {
            let mut client = self.client(100 + chore as u64);
            for round in 0.. {
                sleep(client.dice.millis_below(
                    if matches!(chore, Chore::MoveRanges | Chore::Load) { 1200 } else { 3000 },
                ))
                .await;
                match chore {
                    _ if self.is_over.get() => return,
                    Chore::MoveRanges => self.move_range(&client).await,
                    Chore::BuildIndexes => build_index(&client, round).await,
                    Chore::BackUp => self.back_up(&mut client, round).await,
                    Chore::Load => return self.load_batches().await,
                }
            }
        };
        tokio::join!(join_all(self.instance.plan.chores.iter().map(repeat)), self.operate());
    }

    async fn move_range(&self, client: &Client) {
        let (first, node) =
            (client.dice.below(USERS), client.dice.pick(&self.instance.nodes.borrow()));
        let end = first + 1 + client.dice.below(6);
        timeout(Duration::from_secs(5), move_users(client, first, end, node)).await.ok();
    }

    /// Tells the head what the operator wants, again and again.
    async fn operate(&self) {
        let client = self.client(110);
        while !self.is_over.get() {
            if self.instance.wants_stop.get() {
                let stop =
                    async || ControlClient::new(client.any_pod(9030)).stop(StopRequest {}).await;
                self.instance.wants_stop.set(resend(1, stop).await.is_err());
            }
            resize(&client, self.instance.wanted_nodes.get()).await.ok();
            sleep(PAUSE).await;
        }
    }

    /// A backup that is restored is the database as it was, and it can be dropped.
    async fn back_up(&self, client: &mut Client, round: u32) {
        let admin = |client: &Client| DatabaseAdminClient::new(client.any_pod(9010));
        let (parent, id) = (INSTANCE.to_owned(), format!("copy{round}"));
        let (name, database) =
            (format!("{parent}/backups/{id}"), format!("{parent}/databases/{id}"));
        let expire_time = Some(wire(NEW_YEAR_2030.plus(Duration::from_secs(30 * 86_400))));
        let backup = Some(Backup { database: DATABASE.into(), expire_time, ..Default::default() });
        let (backup_id, encryption_config) = (id.clone(), None);
        let create =
            CreateBackupRequest { parent: parent.clone(), backup_id, backup, encryption_config };
        insist(Code::AlreadyExists, async || admin(client).create_backup(create.clone()).await)
            .await;

        let source = Some(restore_database_request::Source::Backup(name.clone()));
        let restore =
            RestoreDatabaseRequest { parent, database_id: id, source, encryption_config: None };
        insist(Code::AlreadyExists, async || admin(client).restore_database(restore.clone()).await)
            .await;
        let get = GetBackupRequest { name: name.clone() };
        let backup = resend(u32::MAX, async || admin(client).get_backup(get.clone()).await).await;
        let delete = DeleteBackupRequest { name };
        insist(Code::NotFound, async || admin(client).delete_backup(delete.clone()).await).await;

        client.open(&database).await;
        self.expect_as_of(client, micros(backup.unwrap().version_time.unwrap())).await;
        tracing::debug!(target: "toji", "a restored backup was read");
        let drop = DropDatabaseRequest { database };
        insist(Code::NotFound, async || admin(client).drop_database(drop.clone()).await).await;
    }
}

async fn build_index(client: &Client, round: u32) {
    let create = client.dice.pick(&[
        "CREATE INDEX Another ON Items(ItemId DESC)",
        "CREATE UNIQUE INDEX Another ON Items(ItemId)",
        "CREATE INDEX Another ON Items(UserId, ItemId DESC), INTERLEAVE IN Users",
    ]);
    change_schema(client, format!("create{round}"), create).await;
    let items =
        |index| format!("SELECT ItemId, UserId FROM Items@{{FORCE_INDEX={index}}} ORDER BY 1, 2");
    let compare = async |txn: &mut Txn| {
        let in_table = client.sql(txn, items("_BASE_TABLE")).await?;
        client.sql(txn, items("Another")).await.map(|in_index| assert_eq!(in_index, in_table))
    };
    while compare(&mut Txn::snapshot(None)).await.is_err() {}
    tracing::debug!(target: "toji", "a new index agreed with its table");
    change_schema(client, format!("drop{round}"), "DROP INDEX Another").await;
}

/// Sends a call until it succeeds, or gets the error that an earlier try which succeeded would cause.
pub async fn insist<T, F>(if_done: Code, call: impl Fn() -> F)
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    loop {
        match resend(u32::MAX, &call).await {
            Err(status) if status.code() == Code::Aborted || is_too_old(&status) => {}
            Err(status) => return assert_eq!(status.code(), if_done, "{status}"),
            Ok(_) => return,
        }
    }
}

/// Returns the nodes that are in the instance.
pub async fn resize(client: &Client, nodes: u32) -> Result<Vec<u32>, Status> {
    let request = ResizeRequest { nodes, processing_units: 1000 * nodes };
    let resize = async || ControlClient::new(client.any_pod(9030)).resize(request).await;
    Ok(resend(1, resize).await?.nodes)
}

/// Past the last user, the range takes in the global indexes too.
pub async fn move_users(client: &Client, first: u64, end: u64, node: u32) -> Result<(), Status> {
    let database = DatabaseId::FIRST_USER;
    let user_key = |user: u64| {
        let mut key = database.key(&[]);
        key::put_tag(&mut key, 1);
        key::put(&mut key, &Part::Int(user as i64), Direction::Ascending);
        key.into()
    };
    let end = if end > USERS { database.range().end } else { user_key(end) };
    let request = MoveRangeRequest { start: user_key(first), end, node };
    ControlClient::new(client.any_pod(9030)).move_range(request).await.map(drop)
}

/// It must succeed, whatever happens meanwhile.
async fn change_schema(client: &Client, operation_id: String, statement: &str) {
    let name = format!("{DATABASE}/operations/{operation_id}");
    let request = UpdateDatabaseDdlRequest {
        database: DATABASE.into(),
        statements: vec![statement.into()],
        operation_id,
        ..Default::default()
    };
    let submit = async || {
        DatabaseAdminClient::new(client.any_pod(9010)).update_database_ddl(request.clone()).await
    };
    insist(Code::AlreadyExists, submit).await;
    let request = GetOperationRequest { name };
    let poll =
        async || OperationsClient::new(client.any_pod(9010)).get_operation(request.clone()).await;
    loop {
        match resend(1, poll).await.ok().and_then(|operation| operation.result) {
            Some(Outcome::Response(_)) => return,
            Some(Outcome::Error(error)) => panic!("{statement}: {error:?}"),
            None => sleep(PAUSE).await,
        }
    }
}
