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
    self, SingleUseTransaction, TransactionId,
};
use toji_proto::google::spanner::v1::mutation::Operation::{self, Insert, Update};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::administrator::{insist, move_users, resize};
use crate::client::{Channels, Client, Txn, is_too_old, read_write, write};
use crate::history::{Attempt, Ending, History};
use crate::loads;
use crate::timeline::Timeline;
use crate::world::{Dice, Instance};

pub const INSTANCE: &str = "projects/default/instances/default";
pub const DATABASE: &str = "projects/default/instances/default/databases/game";
const SCHEMA: &str = concat!(
    include_str!("../../../../e2e/examples/game/schema.sql"),
    "CREATE TABLE Ledgers (UserId INT64 NOT NULL, Entries STRING(MAX)) PRIMARY KEY(UserId), INTERLEAVE IN PARENT Users;
     CREATE TABLE Gifts (UserId INT64 NOT NULL, Given TIMESTAMP NOT NULL OPTIONS (allow_commit_timestamp = true), Number INT64)
       PRIMARY KEY(UserId, Given), INTERLEAVE IN PARENT Users"
);
pub const USERS: u64 = 12;
const ITEMS: u64 = 16;
/// What one more user may have, who does not play.
const HOARD: u64 = 490;
const PLAYERS: u64 = 4;
const KEEP_HISTORY: &str = "ALTER DATABASE game SET OPTIONS (version_retention_period = '7d')";

pub struct Game {
    session: RefCell<String>,
    channels: Rc<Channels>,
    /// When its rows were first all there.
    began: Cell<Timestamp>,
    pub instance: Rc<Instance>,
    pub is_over: Cell<bool>,
    pub history: History,
    pub timeline: Timeline,
}

impl Game {
    pub fn new(instance: Rc<Instance>) -> Rc<Self> {
        let (session, channels, began, is_over, history, timeline) = Default::default();
        Rc::new(Self { session, channels, began, instance, is_over, history, timeline })
    }

    pub fn client(&self, purpose: u64) -> Client {
        let dice = Dice::new(self.instance.plan.seed, 10 + purpose);
        Client::new(
            dice,
            self.session.borrow().clone(),
            self.instance.clone(),
            self.channels.clone(),
        )
    }

    pub async fn set_up(self: Rc<Self>) {
        let (mut client, plan) = (self.client(0), &self.instance.plan);
        let statements = SCHEMA.split(';').chain(loads::SCHEMA.split(';'));
        let statements = statements.chain(plan.keeps_history.then_some(KEEP_HISTORY));
        let create = CreateDatabaseRequest {
            parent: INSTANCE.into(),
            create_statement: "CREATE DATABASE game".into(),
            extra_statements: statements.map(String::from).collect(),
            ..Default::default()
        };
        let create = async || {
            DatabaseAdminClient::new(client.any_pod(9010)).create_database(create.clone()).await
        };
        insist(Code::AlreadyExists, create).await;
        client.open(DATABASE).await;
        self.session.replace(client.session.clone());

        let users = (0..=USERS).flat_map(|user| {
            [("Users", "UserName"), ("Ledgers", "Entries")].map(|(table, column)| {
                write(table, ["UserId", column], [user.to_string(), String::new()])
            })
        });
        let played = (0..ITEMS).map(|item| [(item % USERS).to_string(), item.to_string()]);
        let hoard = (0..if plan.has_many_items { HOARD } else { 0 })
            .map(|item| [USERS.to_string(), format!("hoarded {item}")]);
        let items = played.chain(hoard).map(|item| write("Items", ["UserId", "ItemId"], item));
        let rows = users.chain(items).map(Insert).collect();
        self.began
            .set(client.commit(u64::MAX, SingleUseTransaction(read_write()), rows).await.unwrap());
        self.timeline.told(self.began.get());
        while move_users(&client, 0, USERS / 2, plan.nodes).await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn play(self: Rc<Self>) {
        let player = async |number| {
            let client = self.client(number);
            while !self.is_over.get() {
                match client.dice.below(20) {
                    0..3 => drop(self.search(&client).await),
                    3 => drop(self.look_back(&client).await),
                    4..8 => self.give(&client).await,
                    _ => drop(self.hand_over(&client).await),
                }
                sleep(client.dice.millis_below(30)).await;
            }
        };
        tokio::join!(join_all((1..=PLAYERS).map(player)), self.administer());
    }

    /// With the faults over, no lock is left, and all works.
    pub async fn audit(self: Rc<Self>) {
        let client = self.client(200);
        while self.lock_everything(&client).await.is_err() {}
        while self.hand_over(&client).await != Ending::Committed {}
        while self.search(&client).await.is_err() {}
        while self.look_back(&client).await.is_err() {}
    }

    pub async fn shrink(self: Rc<Self>) {
        let client = self.client(201);
        self.instance.wanted_nodes.set(1);
        while !resize(&client, 1).await.is_ok_and(|nodes| nodes == [1]) {
            self.hand_over(&client).await;
        }
        while self.search(&client).await.is_err() {}
    }

    /// After a recovery, the database is exactly as it was at the checkpoint.
    pub async fn audit_recovery(self: Rc<Self>, checkpoint: Timestamp) {
        self.expect_as_of(&self.client(300), checkpoint).await;
    }

    /// The client's database must be as the game's was at that time.
    pub async fn expect_as_of(&self, client: &Client, at: Timestamp) {
        while loads::whole_batches(client).await.is_err() {}
        loop {
            if let Ok((lists, _)) = self.read_everything(client, &mut Txn::snapshot(None)).await {
                return self.timeline.saw(at, lists);
            }
        }
    }

    /// A new transaction is the youngest, so it waits for every lock that another holds.
    async fn lock_everything(&self, client: &Client) -> Result<(), Status> {
        let mut txn = Txn::read_write();
        for rows in ["Users", "Items", "Items@{FORCE_INDEX=ItemsById}", "Ledgers", "Gifts"] {
            client.sql(&mut txn, format!("SELECT COUNT(UserId) FROM {rows} FOR UPDATE")).await?;
        }
        let Selector::Id(id) = txn.selector else { unreachable!("it has begun") };
        client.commit(0, TransactionId(id), Vec::new()).await.map(drop)
    }

    async fn hand_over(&self, client: &Client) -> Ending {
        let mut attempt = self.history.begin();
        let mut txn = if client.dice.below(5) == 0 { Txn::optimistic() } else { Txn::read_write() };
        let ending = match (self.take_and_give(client, &mut txn, &mut attempt).await, txn.selector)
        {
            (Ok(ledgers), Selector::Id(id)) => {
                self.commit(client, attempt.number, TransactionId(id), ledgers).await
            }
            (_, selector) => {
                // A client that dies leaves its locks until they time out, which takes a while.
                if let (Selector::Id(id), 1..) = (selector, client.dice.below(20)) {
                    client.roll_back(id).await;
                }
                Ending::Aborted
            }
        };
        self.history.end(attempt, ending);
        ending
    }

    async fn commit(
        &self,
        client: &Client,
        number: u64,
        transaction: Transaction,
        writes: Vec<Operation>,
    ) -> Ending {
        let floor = self.timeline.latest();
        match client.commit(number, transaction, writes).await {
            Ok(timestamp) => {
                self.timeline.committed(number, floor, timestamp);
                Ending::Committed
            }
            Err(status) if status.code() == Code::Aborted => {
                self.timeline.aborted(number);
                Ending::Aborted
            }
            Err(_) => Ending::Unknown,
        }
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
        let ending = self.commit(client, attempt.number, once, vec![Insert(gift)]).await;
        self.history.end(attempt, ending);
    }

    async fn search(&self, client: &Client) -> Result<(), Status> {
        let (mut attempt, mut txn) = (self.history.begin(), Txn::snapshot(None));
        let floor = self.timeline.latest();
        let result = self.read_everything(client, &mut txn).await.map(|(lists, ledgers)| {
            let at = txn.read_timestamp.unwrap();
            assert!(floor <= at, "a strong read was at {at:?}, in the past of {floor:?}");
            self.timeline.told(at);
            self.timeline.saw(at, lists);
            ledgers.iter().for_each(|row| attempt.read(row[0].parse().unwrap(), &row[1]));
        });
        self.history.end(attempt, if result.is_ok() { Ending::Committed } else { Ending::Aborted });
        result
    }

    /// The past is as it was, for as long as it is kept, and is refused after that.
    async fn look_back(&self, client: &Client) -> Result<(), Status> {
        let (plan, began, now) = (&self.instance.plan, self.began.get(), self.timeline.latest());
        let offset = client.dice.millis_below(4000);
        let at = client.dice.pick(&[began.plus(offset), now.minus(offset)]).clamp(began, now);
        match self.read_everything(client, &mut Txn::snapshot(Some(at))).await {
            Ok((lists, _)) => self.timeline.saw(at, lists),
            Err(status) if is_too_old(&status) => {
                assert!(!plan.keeps_history, "{status}");
                tracing::debug!(target: "toji", "an old version was refused");
                return Ok(());
            }
            Err(status) => return Err(status),
        }
        if plan.keeps_history && now.since(at) > 2 * plan.retention {
            tracing::debug!(target: "toji", "a version older than the instance's retention was read");
        }
        Ok(())
    }

    /// Returns the lists for the timeline, and the ledgers' rows.
    async fn read_everything(
        &self,
        client: &Client,
        txn: &mut Txn,
    ) -> Result<(Vec<Vec<u64>>, Vec<Vec<String>>), Status> {
        self.check_items(client, txn).await?;
        let gifts = client.sql(txn, "SELECT Number FROM Gifts".into()).await?.concat();
        assert_eq!(BTreeSet::from_iter(&gifts).len(), gifts.len(), "a gift was applied twice");
        let ledgers = client.sql(txn, "SELECT UserId, Entries FROM Ledgers".into()).await?;
        let numbers = |text: &String| text.split_whitespace().map(|n| n.parse().unwrap()).collect();
        Ok((ledgers.iter().map(|row| &row[1]).chain(&gifts).map(numbers).collect(), ledgers))
    }

    /// Each item that is played with is with one user, and the index agrees.
    async fn check_items(&self, client: &Client, txn: &mut Txn) -> Result<(), Status> {
        let items = |index, condition| {
            let rows = format!("Items@{{FORCE_INDEX={index}}} WHERE {condition}");
            format!("SELECT ItemId, UserId FROM {rows} ORDER BY CAST(ItemId AS INT64)")
        };
        let in_table = client.sql(txn, items("_BASE_TABLE", format!("UserId < {USERS}"))).await?;
        let ids = in_table.iter().map(|row| row[0].parse::<u64>().unwrap());
        assert!(ids.eq(0..ITEMS), "{in_table:?}");
        assert_eq!(client.sql(txn, items("ItemsById", "ItemId < 'h'".into())).await?, in_table);
        Ok(())
    }
}
