//! What goes on beside the players: moves on command, resizing, stopping, and an index that comes and goes.

use std::time::Duration;

use toji_encoding::key::{self, DatabaseId, Direction, Part};
use toji_proto::google::longrunning::GetOperationRequest;
use toji_proto::google::longrunning::operation::Result as Outcome;
use toji_proto::google::longrunning::operations_client::OperationsClient;
use toji_proto::google::spanner::admin::database::v1::UpdateDatabaseDdlRequest;
use toji_proto::google::spanner::admin::database::v1::database_admin_client::DatabaseAdminClient;
use toji_proto::toji::v1::control_client::ControlClient;
use toji_proto::toji::v1::{MoveRangeRequest, ResizeRequest, StopRequest};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use crate::client::{Client, Txn, resend};
use crate::game::{DATABASE, Game, USERS};

const PAUSE: Duration = Duration::from_millis(200);

impl Game {
    pub async fn move_ranges(&self) {
        let client = self.client(100);
        while !self.is_over.get() {
            sleep(client.dice.millis_below(2500)).await;
            let (first, node) =
                (client.dice.below(USERS), client.dice.pick(&self.instance.nodes.borrow()));
            let end = first + 1 + client.dice.below(6);
            timeout(Duration::from_secs(10), move_users(&client, first, end, node)).await.ok();
        }
    }

    /// Tells the head what the operator wants, again and again.
    pub async fn operate(&self) {
        let client = self.client(101);
        while !self.is_over.get() {
            if self.instance.wants_stop.get() {
                let stop =
                    async || ControlClient::new(client.any_pod(9030)).stop(StopRequest {}).await;
                self.instance.wants_stop.set(resend(1, stop).await.is_err());
                // Until the pods have been restarted.
                sleep(PAUSE * 5).await;
            }
            resize(&client, self.instance.wanted_nodes.get()).await.ok();
            sleep(PAUSE).await;
        }
    }

    pub async fn build_indexes(&self) {
        let client = self.client(102);
        for round in (0..).take_while(|_| !self.is_over.get()) {
            sleep(client.dice.millis_below(4000)).await;
            let create = client.dice.pick(&[
                "CREATE INDEX Another ON Items(ItemId DESC)",
                "CREATE UNIQUE INDEX Another ON Items(ItemId)",
                "CREATE INDEX Another ON Items(UserId, ItemId DESC), INTERLEAVE IN Users",
            ]);
            change_schema(&client, format!("create{round}"), create).await;
            while self.check_items(&client, &mut Txn::snapshot(), "Another").await.is_err() {}
            tracing::debug!(target: "toji", "a new index agreed with its table");
            change_schema(&client, format!("drop{round}"), "DROP INDEX Another").await;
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
    while resend(1, submit).await.is_err_and(|status| status.code() != Code::AlreadyExists) {}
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
