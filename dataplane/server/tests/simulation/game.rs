//! The game. A hand-over also appends its number to both players' ledgers, which tells the checker
//! the order of everything. A gift is a blind write keyed by its commit timestamp, so that one
//! that was applied twice would be there twice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use toji_encoding::key::{self, DatabaseId, Direction, Part};
use toji_proto::google::spanner::admin::database::v1::CreateDatabaseRequest;
use toji_proto::google::spanner::admin::database::v1::database_admin_client::DatabaseAdminClient;
use toji_proto::google::spanner::v1::commit_request::Transaction::{
    SingleUseTransaction, TransactionId,
};
use toji_proto::google::spanner::v1::mutation::Operation::{self, Insert, Update};
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::{CreateSessionRequest, Session};
use toji_proto::toji::v1::control_client::ControlClient;
use toji_proto::toji::v1::{MoveRangeRequest, ResizeRequest};
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::client::{Client, Txn, read_write, resend, write};
use crate::history::{Attempt, Ending, History};
use crate::world::Dice;

const INSTANCE: &str = "projects/default/instances/default";
const SCHEMA: &str = concat!(
    include_str!("../../../../e2e/examples/game/schema.sql"),
    "CREATE TABLE Ledgers (UserId INT64 NOT NULL, Entries STRING(MAX)) PRIMARY KEY(UserId), INTERLEAVE IN PARENT Users;
     CREATE TABLE Gifts (UserId INT64 NOT NULL, Given TIMESTAMP NOT NULL OPTIONS (allow_commit_timestamp = true), Number INT64)
       PRIMARY KEY(UserId, Given), INTERLEAVE IN PARENT Users"
);
const USERS: u64 = 12;
const ITEMS: u64 = 16;
const PLAYERS: u64 = 5;

pub struct Game {
    seed: u64,
    session: RefCell<String>,
    pub history: History,
    acknowledged_gifts: RefCell<BTreeSet<String>>,
}

impl Game {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            session: RefCell::default(),
            history: History::default(),
            acknowledged_gifts: RefCell::default(),
        }
    }

    fn client(&self, purpose: u64) -> Client {
        Client::new(Dice::new(self.seed, 10 + purpose), self.session.borrow().clone())
    }

    pub async fn set_up(self: Rc<Self>) -> turmoil::Result {
        let mut client = self.client(0);
        let create = CreateDatabaseRequest {
            parent: INSTANCE.into(),
            create_statement: "CREATE DATABASE game".into(),
            extra_statements: SCHEMA.split(';').map(String::from).collect(),
            ..Default::default()
        };
        let create = async || {
            DatabaseAdminClient::new(client.any_pod(9010)).create_database(create.clone()).await
        };
        resend(50, create)
            .await
            .map(drop)
            .or_else(|status| (status.code() == Code::AlreadyExists).then_some(()).ok_or(status))?;
        let session = Some(Session { multiplexed: true, ..Default::default() });
        let request =
            CreateSessionRequest { database: format!("{INSTANCE}/databases/game"), session };
        let open =
            async || SpannerClient::new(client.any_pod(9010)).create_session(request.clone()).await;
        client.session = resend(50, open).await?.name;
        self.session.replace(client.session.clone());

        let users = (0..USERS).flat_map(|user| {
            [("Users", "UserName"), ("Ledgers", "Entries")].map(|(table, column)| {
                write(table, ["UserId", column], [user.to_string(), String::new()])
            })
        });
        let items = (0..ITEMS).map(|item| {
            write("Items", ["UserId", "ItemId"], [(item % USERS).to_string(), item.to_string()])
        });
        client
            .commit(0, SingleUseTransaction(read_write()), users.chain(items).map(Insert).collect())
            .await?;
        while self.move_users(&client, 0, USERS / 2, 2).await.is_err() {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    pub async fn play(self: Rc<Self>, is_over: Rc<Cell<bool>>) -> turmoil::Result {
        let player = async |number| {
            let client = self.client(number);
            while !is_over.get() {
                match client.dice.below(10) {
                    0 | 1 => drop(self.search(&client).await),
                    2 | 3 => self.give(&client).await,
                    _ => drop(self.hand_over(&client).await),
                }
                sleep(client.dice.millis_below(30)).await;
            }
        };
        let administrator = async {
            let client = self.client(100);
            while !is_over.get() {
                sleep(client.dice.millis_below(2500)).await;
                let first = client.dice.below(USERS);
                self.move_users(
                    &client,
                    first,
                    first + 1 + client.dice.below(6),
                    client.dice.pick(&[1, 2]),
                )
                .await
                .ok();
            }
        };
        tokio::join!(join_all((1..=PLAYERS).map(player)), administrator);
        Ok(())
    }

    /// With the faults over, everything works, before and after the second node is drained.
    pub async fn audit(self: Rc<Self>) -> turmoil::Result {
        let client = self.client(200);
        while self.hand_over(&client).await != Ending::Committed {}
        let request = ResizeRequest { nodes: 1, processing_units: 1000 };
        let resize = async || ControlClient::new(client.any_pod(9030)).resize(request).await;
        while resend(50, resize).await?.nodes != [1] {
            self.hand_over(&client).await;
        }
        while self.hand_over(&client).await != Ending::Committed
            || self.search(&client).await.is_err()
        {}
        Ok(())
    }

    /// Past the last user, the range takes in the global index too.
    async fn move_users(
        &self,
        client: &Client,
        first: u64,
        end: u64,
        node: u32,
    ) -> Result<(), Status> {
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

    async fn hand_over(&self, client: &Client) -> Ending {
        let (mut attempt, mut txn) = (self.history.begin(), Txn::read_write());
        let ending = match (self.take_and_give(client, &mut txn, &mut attempt).await, txn.selector)
        {
            (Ok(ledgers), Selector::Id(id)) => {
                match client.commit(attempt.number, TransactionId(id), ledgers).await {
                    Ok(()) => Ending::Committed,
                    Err(status) if status.code() == Code::Aborted => Ending::Aborted,
                    Err(status) => {
                        assert_eq!(status.code(), Code::Unavailable, "{status}");
                        Ending::Unknown
                    }
                }
            }
            _ => Ending::Aborted,
        };
        self.history.end(attempt, ending);
        ending
    }

    /// Returns the changes to the ledgers.
    async fn take_and_give(
        &self,
        client: &Client,
        txn: &mut Txn,
        attempt: &mut Attempt,
    ) -> Result<Vec<Operation>, Status> {
        let item = client.dice.below(ITEMS);
        let owners = client
            .sql(
                txn,
                format!(
                    "SELECT UserId FROM Items@{{FORCE_INDEX=ItemsById}} WHERE ItemId = '{item}'"
                ),
            )
            .await?;
        assert_eq!(owners.len(), 1, "item {item} is with {owners:?}");
        let from: u64 = owners[0][0].parse().unwrap();
        let to = (from + 1 + client.dice.below(USERS - 1)) % USERS;
        client
            .sql(txn, format!("DELETE FROM Items WHERE UserId = {from} AND ItemId = '{item}'"))
            .await?;
        client
            .sql(txn, format!("INSERT INTO Items (UserId, ItemId) VALUES ({to}, '{item}')"))
            .await?;
        let mut changes = Vec::new();
        for row in client
            .sql(txn, format!("SELECT UserId, Entries FROM Ledgers WHERE UserId IN ({from}, {to})"))
            .await?
        {
            let [user, entries] = row.try_into().unwrap();
            attempt.read(user.parse().unwrap(), &entries);
            attempt.append(user.parse().unwrap());
            changes.push(Update(write(
                "Ledgers",
                ["UserId", "Entries"],
                [user, format!("{entries} {}", attempt.number)],
            )));
        }
        assert_eq!(changes.len(), 2);
        Ok(changes)
    }

    async fn give(&self, client: &Client) {
        let attempt = self.history.begin();
        let number = attempt.number.to_string();
        let mut gift = write(
            "Gifts",
            ["UserId", "Given"],
            [client.dice.below(USERS).to_string(), "spanner.commit_timestamp()".into()],
        );
        gift.columns.push("Number".into());
        gift.values[0].values.push(number.clone().into());
        if client
            .commit(attempt.number, SingleUseTransaction(read_write()), vec![Insert(gift)])
            .await
            .is_ok()
        {
            self.acknowledged_gifts.borrow_mut().insert(number);
        }
        self.history.end(attempt, Ending::Unknown);
    }

    /// In one snapshot: each item is with one user, the index agrees, and each gift is there once.
    async fn search(&self, client: &Client) -> Result<(), Status> {
        let (mut attempt, txn) = (self.history.begin(), &mut Txn::snapshot());
        let acknowledged = self.acknowledged_gifts.borrow().clone();
        let result = async {
            let items = |index| format!("SELECT ItemId, UserId FROM Items@{{FORCE_INDEX={index}}} ORDER BY CAST(ItemId AS INT64)");
            let in_table = client.sql(txn, items("_BASE_TABLE")).await?;
            assert!(in_table.iter().map(|row| row[0].parse::<u64>().unwrap()).eq(0..ITEMS), "{in_table:?}");
            assert_eq!(client.sql(txn, items("ItemsById")).await?, in_table);

            let gifts = client.sql(txn, "SELECT Number FROM Gifts".into()).await?.concat();
            let distinct = BTreeSet::from_iter(gifts.clone());
            assert_eq!(distinct.len(), gifts.len(), "a gift was applied twice");
            assert!(distinct.is_superset(&acknowledged), "a gift was lost");

            let ledgers = client.sql(txn, "SELECT UserId, Entries FROM Ledgers".into()).await?;
            ledgers.iter().for_each(|row| attempt.read(row[0].parse().unwrap(), &row[1]));
            Ok(())
        }
        .await;
        self.history.end(attempt, if result.is_ok() { Ending::Committed } else { Ending::Aborted });
        result
    }
}
