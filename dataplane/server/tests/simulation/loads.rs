//! Batches that commit as table files, beside the game. Each is there whole, once, or not at all.
//!
//! A batch of `Cargo` spans every user and a unique index, and a rival may insert one of its serial
//! numbers meanwhile. A batch of `Crates` gets new keys each time that it is sent, so one that was
//! applied twice would be there twice. Each commits with a receipt, and the old ones are deleted.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use toji_proto::google::spanner::v1::Mutation;
use toji_proto::google::spanner::v1::commit_request::Transaction::TransactionId;
use toji_proto::google::spanner::v1::mutation::Operation::InsertOrUpdate;
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::toji::v1::transfer_client::TransferClient;
use toji_proto::toji::v1::{Batch, LoadRequest};
use toji_schema::packed;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use crate::client::{Client, Txn, is_too_old, resend, write};
use crate::game::{DATABASE, Game, USERS};

pub const SCHEMA: &str = "
    CREATE TABLE Cargo (UserId INT64 NOT NULL, Serial INT64) PRIMARY KEY(UserId, Serial), INTERLEAVE IN PARENT Users;
    CREATE UNIQUE INDEX CargoBySerial ON Cargo(Serial);
    CREATE TABLE Crates (Id STRING(36) DEFAULT (GENERATE_UUID()), Serial INT64) PRIMARY KEY(Id);
    CREATE TABLE Receipts (Batch INT64, Name STRING(MAX)) PRIMARY KEY(Batch)";
/// A batch's serial numbers begin at its own number times this.
const ROWS: u64 = 2 * USERS;
const BATCHES_KEPT: u64 = 4;
/// Keeps these requests' ids apart from the players'.
const REQUESTS: u64 = 1 << 40;

impl Game {
    pub async fn load_batches(&self) {
        // For each batch that was answered, whether it was committed.
        let (answers, kept_from) = (RefCell::new(BTreeMap::new()), Cell::new(0));
        let load = async {
            let (client, retention) = (self.client(120), self.instance.plan.retention);
            // A copy that a fault holds up must arrive while the first one's outcome is kept.
            let has_crates = retention >= Duration::from_secs(20);
            for number in (0..).take_while(|_| !self.is_over.get()) {
                let is_cargo = !has_crates || client.dice.below(2) == 0;
                let send = timeout(retention / 2, send_batch(&client, number, is_cargo));
                if let (Ok(Some(is_committed)), ()) = tokio::join!(send, rival(&client, number)) {
                    answers.borrow_mut().insert(number, is_committed);
                }
                if number % 3 == 2 {
                    kept_from.set(number.saturating_sub(BATCHES_KEPT));
                    delete_before(&client, kept_from.get()).await.ok();
                }
                sleep(client.dice.millis_below(400)).await;
            }
        };
        let client = self.client(121);
        let check = async || {
            let answered = answers.borrow().clone();
            let present = whole_batches(&client).await?;
            for (number, is_committed) in answered.range(kept_from.get()..) {
                assert_eq!(present.contains(number), *is_committed, "batch {number}");
            }
            Ok::<_, Status>(())
        };
        let watch = async {
            while !self.is_over.get() {
                sleep(client.dice.millis_below(300)).await;
                check().await.ok();
            }
        };
        tokio::join!(load, watch);
        while check().await.is_err() {}
    }
}

fn batch(id: String, table: &str, columns: &[&str], rows: Vec<[u64; 2]>) -> Batch {
    let mut bytes = Vec::new();
    for value in rows.iter().flat_map(|row| &row[..columns.len()]) {
        packed::put(&mut bytes, &(*value as i64).into(), &mut Vec::new());
    }
    Batch {
        database: DATABASE.into(),
        id,
        table: table.into(),
        columns: columns.iter().map(|name| name.to_string()).collect(),
        types: vec!["INT64".into(); columns.len()],
        rows: bytes.into(),
        row_count: rows.len() as u64,
        as_files: true,
        ..Batch::default()
    }
}

/// Whether it was committed or met a row, if that is known.
async fn send(client: &Client, tries: u32, batch: &Batch) -> Option<bool> {
    let load = async || {
        let messages = [Some(batch.clone()), None].map(|batch| LoadRequest { batch });
        TransferClient::new(client.any_pod(9010)).load(futures::stream::iter(messages)).await
    };
    let Err(status) = resend(tries, load).await else { return Some(true) };
    let is_passing = matches!(status.code(), Code::Aborted | Code::Unavailable);
    assert!(is_passing || status.code() == Code::AlreadyExists || is_too_old(&status), "{status}");
    (status.code() == Code::AlreadyExists).then_some(false)
}

async fn send_batch(client: &Client, number: u64, is_cargo: bool) -> Option<bool> {
    let (table, columns): (_, &[_]) =
        if is_cargo { ("Cargo", &["Serial", "UserId"]) } else { ("Crates", &["Serial"]) };
    let rows = (number * ROWS..(number + 1) * ROWS).map(|serial| [serial, serial % USERS]);
    let receipt = write("Receipts", ["Batch", "Name"], [number.to_string(), table.into()]);
    let also = vec![Mutation { operation: Some(InsertOrUpdate(receipt)) }];
    let batch = Batch { also, ..batch(number.to_string(), table, columns, rows.collect()) };
    let answer = send(client, 6, &batch).await?;
    if client.dice.below(2) == 0 {
        assert_ne!(send(client, 1, &batch).await, Some(!answer), "batch {number}, sent again");
    }
    Some(answer)
}

/// Now and then gives one of a batch's serial numbers to another user than the batch does.
async fn rival(client: &Client, number: u64) {
    if client.dice.below(3) == 0 {
        sleep(client.dice.millis_below(100)).await;
        let serial = number * ROWS + client.dice.below(ROWS);
        let rows = vec![[serial, (serial + 1) % USERS]];
        let batch = batch(format!("rival {number}"), "Cargo", &["Serial", "UserId"], rows);
        send(client, 1, &Batch { as_files: client.dice.below(2) == 0, ..batch }).await;
    }
}

async fn delete_before(client: &Client, number: u64) -> Result<(), Status> {
    let (mut txn, serial) = (Txn::read_write(), number * ROWS);
    client.sql(&mut txn, format!("DELETE FROM Receipts WHERE Batch < {number}")).await?;
    for table in ["Cargo", "Crates"] {
        client.sql(&mut txn, format!("DELETE FROM {table} WHERE Serial < {serial}")).await?;
    }
    let Selector::Id(id) = txn.selector else { unreachable!("it has begun") };
    client.commit(REQUESTS + number, TransactionId(id), Vec::new()).await.map(drop)
}

/// Checks one snapshot's rows against its receipts and its index, and gives the receipts.
pub async fn whole_batches(client: &Client) -> Result<BTreeSet<u64>, Status> {
    let mut txn = Txn::snapshot(None);
    let mut numbers = async |sql: &str| {
        let rows = client.sql(&mut txn, sql.into()).await?.concat();
        Ok::<Vec<u64>, Status>(rows.iter().map(|text| text.parse().unwrap()).collect())
    };
    let cargo =
        |index| format!("SELECT Serial, UserId FROM Cargo@{{FORCE_INDEX={index}}} ORDER BY Serial");
    let in_table = numbers(&cargo("_BASE_TABLE")).await?;
    assert_eq!(numbers(&cargo("CargoBySerial")).await?, in_table, "the index of loaded rows");
    let loaded = in_table.as_chunks().0.iter().filter(|[serial, user]| serial % USERS == *user);
    let mut serials = numbers("SELECT Serial FROM Crates").await?;
    serials.extend(loaded.map(|[serial, _]| serial));
    serials.sort_unstable();
    let batches = BTreeSet::from_iter(numbers("SELECT Batch FROM Receipts").await?);
    let wanted = batches.iter().flat_map(|number| number * ROWS..(number + 1) * ROWS);
    assert_eq!(serials, Vec::from_iter(wanted), "the rows of batches {batches:?}");
    Ok(batches)
}
