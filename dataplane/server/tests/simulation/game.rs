//! The game. A hand-over also appends its number to both players' ledgers, which tells the checker
//! the order of everything. A gift is a blind write keyed by its commit timestamp, so that one
//! that was applied twice would be there twice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use toji_encoding::Timestamp;
use toji_proto::google::spanner::admin::database::v1::CreateDatabaseRequest;
use toji_proto::google::spanner::admin::database::v1::database_admin_client::DatabaseAdminClient;
use toji_proto::google::spanner::v1::commit_request::Transaction::{
    SingleUseTransaction, TransactionId,
};
use toji_proto::google::spanner::v1::mutation::Operation::{self, Insert, Update};
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::{CreateSessionRequest, Session};
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::administrator::{move_users, resize};
use crate::client::{Client, Txn, read_write, resend, write};
use crate::history::{Attempt, Ending, History};
use crate::timeline::Timeline;
use crate::world::{Dice, Instance};

const INSTANCE: &str = "projects/default/instances/default";
pub const DATABASE: &str = "projects/default/instances/default/databases/game";
const SCHEMA: &str = concat!(
    include_str!("../../../../e2e/examples/game/schema.sql"),
    "CREATE TABLE Ledgers (UserId INT64 NOT NULL, Entries STRING(MAX)) PRIMARY KEY(UserId), INTERLEAVE IN PARENT Users;
     CREATE TABLE Gifts (UserId INT64 NOT NULL, Given TIMESTAMP NOT NULL OPTIONS (allow_commit_timestamp = true), Number INT64)
       PRIMARY KEY(UserId, Given), INTERLEAVE IN PARENT Users"
);
pub const USERS: u64 = 12;
const ITEMS: u64 = 16;
const PLAYERS: u64 = 5;

#[derive(Default)]
pub struct Game {
    seed: u64,
    session: RefCell<String>,
    pub instance: Rc<Instance>,
    pub is_over: Cell<bool>,
    pub history: History,
    pub timeline: Timeline,
}

impl Game {
    pub fn new(seed: u64, instance: Rc<Instance>) -> Rc<Self> {
        Rc::new(Self { seed, instance, ..Self::default() })
    }

    pub fn client(&self, purpose: u64) -> Client {
        let session = self.session.borrow().clone();
        Client::new(Dice::new(self.seed, 10 + purpose), session, self.instance.clone())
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
        let request = CreateSessionRequest { database: DATABASE.into(), session };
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
        while move_users(&client, 0, USERS / 2, self.instance.wanted_nodes.get()).await.is_err() {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    pub async fn play(self: Rc<Self>) -> turmoil::Result {
        let player = async |number| {
            let client = self.client(number);
            while !self.is_over.get() {
                match client.dice.below(10) {
                    0 | 1 => drop(self.search(&client).await),
                    2 | 3 => self.give(&client).await,
                    _ => drop(self.hand_over(&client).await),
                }
                sleep(client.dice.millis_below(30)).await;
            }
        };
        let players = join_all((1..=PLAYERS).map(player));
        tokio::join!(players, self.move_ranges(), self.operate(), self.build_indexes());
        Ok(())
    }

    /// With the faults over, no lock is left, and all works as the instance shrinks to one node.
    pub async fn audit(self: Rc<Self>) -> turmoil::Result {
        let client = self.client(200);
        while self.lock_everything(&client).await.is_err() {}
        self.instance.wanted_nodes.set(1);
        while !resize(&client, 1).await.is_ok_and(|nodes| nodes == [1]) {
            self.hand_over(&client).await;
        }
        while self.hand_over(&client).await != Ending::Committed
            || self.search(&client).await.is_err()
        {}
        Ok(())
    }

    /// After a recovery, the database is exactly as it was at the checkpoint.
    pub async fn audit_recovery(self: Rc<Self>, checkpoint: Timestamp) -> turmoil::Result {
        let client = self.client(300);
        loop {
            if let Ok((lists, _)) = self.read_everything(&client, &mut Txn::snapshot()).await {
                self.timeline.saw(checkpoint, lists);
                return Ok(());
            }
        }
    }

    /// A new transaction is the youngest, so it waits for every lock that another holds.
    async fn lock_everything(&self, client: &Client) -> Result<(), Status> {
        let mut txn = Txn::read_write();
        for rows in ["Users", "Items", "Items@{FORCE_INDEX=ItemsById}", "Ledgers", "Gifts"] {
            client.sql(&mut txn, format!("SELECT UserId FROM {rows} FOR UPDATE")).await?;
        }
        let Selector::Id(id) = txn.selector else { unreachable!("it has begun") };
        client.commit(0, TransactionId(id), Vec::new()).await.map(drop)
    }

    async fn hand_over(&self, client: &Client) -> Ending {
        let (mut attempt, mut txn) = (self.history.begin(), Txn::read_write());
        let ending = match (self.take_and_give(client, &mut txn, &mut attempt).await, txn.selector)
        {
            (Ok(ledgers), Selector::Id(id)) => {
                match client.commit(attempt.number, TransactionId(id), ledgers).await {
                    Ok(timestamp) => {
                        self.timeline.committed(attempt.number, timestamp);
                        Ending::Committed
                    }
                    Err(status) if status.code() == Code::Aborted => Ending::Aborted,
                    Err(status) => {
                        assert_eq!(status.code(), Code::Unavailable, "{status}");
                        Ending::Unknown
                    }
                }
            }
            _ => Ending::Aborted,
        };
        if ending == Ending::Aborted {
            self.timeline.aborted(attempt.number);
        }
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
        // Even a transaction that is doomed sees nothing that could not be.
        let held = format!(
            "SELECT ItemId FROM Items@{{FORCE_INDEX=_BASE_TABLE}} WHERE UserId = {from} AND ItemId = '{item}'"
        );
        assert_eq!(client.sql(txn, held).await?.len(), 1, "the table lacks item {item}");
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
        let mut gift = write(
            "Gifts",
            ["UserId", "Given"],
            [client.dice.below(USERS).to_string(), "spanner.commit_timestamp()".into()],
        );
        gift.columns.push("Number".into());
        gift.values[0].values.push(attempt.number.to_string().into());
        let once = SingleUseTransaction(read_write());
        if let Ok(timestamp) = client.commit(attempt.number, once, vec![Insert(gift)]).await {
            self.timeline.committed(attempt.number, timestamp);
        }
        self.history.end(attempt, Ending::Unknown);
    }

    async fn search(&self, client: &Client) -> Result<(), Status> {
        let (mut attempt, mut txn) = (self.history.begin(), Txn::snapshot());
        let result = self.read_everything(client, &mut txn).await.map(|(lists, ledgers)| {
            self.timeline.saw(txn.read_timestamp.unwrap(), lists);
            ledgers.iter().for_each(|row| attempt.read(row[0].parse().unwrap(), &row[1]));
        });
        self.history.end(attempt, if result.is_ok() { Ending::Committed } else { Ending::Aborted });
        result
    }

    /// Returns the lists for the timeline, and the ledgers' rows.
    async fn read_everything(
        &self,
        client: &Client,
        txn: &mut Txn,
    ) -> Result<(Vec<Vec<u64>>, Vec<Vec<String>>), Status> {
        self.check_items(client, txn, "ItemsById").await?;
        let gifts = client.sql(txn, "SELECT Number FROM Gifts".into()).await?.concat();
        assert_eq!(BTreeSet::from_iter(&gifts).len(), gifts.len(), "a gift was applied twice");
        let ledgers = client.sql(txn, "SELECT UserId, Entries FROM Ledgers".into()).await?;
        let numbers = |text: &String| text.split_whitespace().map(|n| n.parse().unwrap()).collect();
        Ok((ledgers.iter().map(|row| &row[1]).chain(&gifts).map(numbers).collect(), ledgers))
    }

    /// Each item is with one user, and the index agrees.
    pub async fn check_items(
        &self,
        client: &Client,
        txn: &mut Txn,
        index: &str,
    ) -> Result<(), Status> {
        let items = |index| {
            let rows = format!("Items@{{FORCE_INDEX={index}}}");
            format!("SELECT ItemId, UserId FROM {rows} ORDER BY CAST(ItemId AS INT64)")
        };
        let in_table = client.sql(txn, items("_BASE_TABLE")).await?;
        let ids = in_table.iter().map(|row| row[0].parse::<u64>().unwrap());
        assert!(ids.eq(0..ITEMS), "{in_table:?}");
        assert_eq!(client.sql(txn, items(index)).await?, in_table, "{index}");
        Ok(())
    }
}
