//! Sends rows in batches. The server works on several at once, and commits them in order.
//!
//! A batch that the server refuses is halved until one row is left. So the rows before a bad one
//! are always loaded, and those after it are not, unless it is skipped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use toji_client::is_transient;
use toji_proto::google::spanner::v1::Mutation;
use toji_proto::toji::v1::{self as wire, LoadRequest, transfer_client::TransferClient};
use toji_schema::{Value, limits, packed};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use crate::Database;
use crate::progress::Progress;
use crate::runtime::{check_interrupt, spawn, wait};
use crate::shape::Shape;

/// Until the server has said what suits it.
const FIRST_BATCH_BYTES: usize = 1 << 20;
const LARGEST_BATCH_BYTES: usize = 32 << 20;
/// A batch with no more rows and bytes is not worth a file, and locks only its own keys.
const FEW_ROWS: usize = 1000;
const FEW_BYTES: usize = 256 << 10;
/// Of one loader, and of all together.
const BATCHES_IN_FLIGHT: usize = 3;
const SEATS: usize = 4;
/// For how long a batch is sent again, and how long one attempt may take.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct Options {
    /// Update the rows that exist already, instead of stopping at them. It is slower.
    #[arg(long)]
    pub overwrite: bool,
    /// Commit so many rows at a time. Up to 1,000 lock only their own keys, which suits a table
    /// that is being written to [default: what suits the server's memory].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub batch_rows: Option<u32>,
    /// How many others load at the same time. The more, the less each keeps in memory.
    #[arg(skip)]
    pub others: usize,
}

/// What all the loaders of one database share.
pub struct Window {
    seats: Arc<Semaphore>,
    batch_bytes: AtomicUsize,
}

impl Default for Window {
    fn default() -> Self {
        Self { seats: Semaphore::new(SEATS).into(), batch_bytes: FIRST_BATCH_BYTES.into() }
    }
}

/// What a loader needs to know of where its rows come from. Each row has a rising *place* there.
pub trait Origin {
    /// The server refuses a row. An error ends the load, and otherwise the row is skipped.
    fn refused(&mut self, place: u64, key: String, cause: Status) -> Result<()>;

    /// What to commit with the rows up to this one.
    fn bookmark(&self, _place: u64) -> Option<Mutation> {
        None
    }
}

pub struct Loader<'a, O> {
    database: &'a Database,
    options: &'a Options,
    progress: &'a Progress,
    pub origin: O,
    filling: Option<Filling>,
    scratch: Vec<u8>,
    sent: VecDeque<(Rows, Sending)>,
    /// Fires when the last batch that was sent has committed.
    last_commit: Option<oneshot::Receiver<()>>,
    pub loaded: u64,
    /// Once the load has failed: the first place that is not known to be loaded.
    pub stopped_at: Option<u64>,
    /// And the last place of those that may be loaded, if the server never answered for them.
    pub doubtful_until: Option<u64>,
}

type Sending = JoinHandle<Result<(), Status>>;

struct Filling {
    shape: Shape,
    bytes: Vec<u8>,
    marks: Vec<(usize, u64)>,
    most_rows: usize,
    /// What is left of the batch's size, as the server counts it.
    room: usize,
    /// What it counts for each byte of a row, and for each row.
    costs: (f32, usize),
}

impl Filling {
    fn new(shape: &Shape, options: &Options, room: usize) -> Self {
        let table = &shape.table;
        let indexed = table.indexes.iter().map(|own| own.layout.key.len() + own.layout.cells.len());
        let copies = 1.0 + indexed.sum::<usize>() as f32 / table.columns.len() as f32;
        let keys = 1 + table.indexes.len() + table.foreign_keys.len() + table.parent.iter().len();
        let mutations = table.columns.len() + 2 * table.indexes.len();
        let most = if options.overwrite { limits::MUTATIONS.most / mutations } else { usize::MAX };
        Self {
            shape: shape.clone(),
            bytes: Vec::new(),
            marks: Vec::new(),
            most_rows: options.batch_rows.map_or(most, |rows| most.min(rows as usize)),
            room,
            costs: (copies, 32 * keys),
        }
    }

    /// Returns whether it is full then.
    fn add(&mut self, row: &[Value], place: u64, scratch: &mut Vec<u8>) -> bool {
        let start = self.bytes.len();
        self.marks.push((start, place));
        row.iter().for_each(|value| packed::put(&mut self.bytes, value, scratch));
        let cost = ((self.bytes.len() - start) as f32 * self.costs.0) as usize + self.costs.1;
        self.room = self.room.saturating_sub(cost);
        self.room == 0 || self.marks.len() >= self.most_rows
    }
}

struct Rows {
    id: String,
    shape: Shape,
    bytes: Bytes,
    /// Where each row begins in `bytes`, and its place.
    marks: Vec<(usize, u64)>,
}

impl Rows {
    fn new(shape: Shape, bytes: Bytes, marks: Vec<(usize, u64)>) -> Self {
        Self { id: format!("{:032x}", fastrand::u128(..)), shape, bytes, marks }
    }

    fn halves(mut self) -> [Self; 2] {
        let mut marks = self.marks.split_off(self.marks.len() / 2);
        let middle = marks[0].0;
        marks.iter_mut().for_each(|(start, _)| *start -= middle);
        let second = Self::new(self.shape.clone(), self.bytes.split_off(middle), marks);
        [Self::new(self.shape, self.bytes, self.marks), second]
    }

    fn first_key(&self) -> String {
        let mut bytes = &*self.bytes;
        let row = self.shape.columns().map_while(|column| packed::take(&mut bytes, &column.ty));
        self.shape.describe_key(&row.collect::<Vec<_>>())
    }

    fn last_place(&self) -> u64 {
        self.marks[self.marks.len() - 1].1
    }
}

/// Whether one of the rows, or the size of the batch, can be the cause.
fn is_about_rows(status: &Status) -> bool {
    use Code::*;
    let codes = [InvalidArgument, FailedPrecondition, AlreadyExists, NotFound, OutOfRange];
    codes.contains(&status.code()) && !is_transient(status)
}

impl<'a, O: Origin> Loader<'a, O> {
    pub fn new(
        database: &'a Database,
        options: &'a Options,
        progress: &'a Progress,
        origin: O,
    ) -> Self {
        Self {
            database,
            options,
            progress,
            origin,
            filling: None,
            scratch: Vec::new(),
            sent: VecDeque::new(),
            last_commit: None,
            loaded: 0,
            stopped_at: None,
            doubtful_until: None,
        }
    }

    pub fn push(&mut self, shape: &Shape, row: &[Value], place: u64) -> Result<()> {
        check_interrupt()?;
        let is_other = |own: &Filling| {
            !Arc::ptr_eq(&own.shape.positions, &shape.positions)
                && own.shape.positions != shape.positions
        };
        if self.filling.as_ref().is_some_and(is_other) {
            self.send()?;
        }
        let filling = self.filling.get_or_insert_with(|| {
            let bytes = self.database.window.batch_bytes.load(Relaxed);
            Filling::new(shape, self.options, bytes / (1 + self.options.others / SEATS))
        });
        if filling.add(row, place, &mut self.scratch) { self.send() } else { Ok(()) }
    }

    /// Waits until all that was pushed is loaded, unless the load has failed already.
    pub fn flush(&mut self) -> Result<()> {
        self.send()?;
        self.settle_all_but(0)
    }

    fn send(&mut self) -> Result<()> {
        let Some(Filling { shape, bytes, marks, .. }) = self.filling.take() else { return Ok(()) };
        let rows = Rows::new(shape, bytes.into(), marks);
        self.settle_all_but(BATCHES_IN_FLIGHT - 1)?;
        let (committed, commit) = oneshot::channel();
        let turn = self.last_commit.replace(commit);
        let call = self.call(&rows, turn);
        let sending = spawn(async move { call.await.map(|()| committed.send(()).unwrap_or(())) });
        self.sent.push_back((rows, sending));
        Ok(())
    }

    /// The batch is told to commit once `turn` fires, and never if that is cancelled. It takes its
    /// seat at once, so that it never waits for one that a later batch has.
    fn call(
        &self,
        rows: &Rows,
        turn: Option<oneshot::Receiver<()>>,
    ) -> BoxFuture<'static, Result<(), Status>> {
        let window = self.database.window.clone();
        let seat = wait(window.seats.clone().acquire_owned());
        let is_large = self.options.batch_rows.is_none() && rows.bytes.len() > FEW_BYTES;
        let batch = wire::Batch {
            database: self.database.name.clone(),
            id: rows.id.clone(),
            table: rows.shape.table.name.clone(),
            columns: rows.shape.names(),
            types: rows.shape.columns().map(|column| column.ty.to_string()).collect(),
            rows: rows.bytes.clone(),
            row_count: rows.marks.len() as u64,
            overwrite: self.options.overwrite,
            as_files: is_large || rows.marks.len() > FEW_ROWS,
            also: self.origin.bookmark(rows.last_place()).into_iter().collect(),
        };
        let commit = async move {
            if let Some(turn) = turn {
                turn.await.ok()?;
            }
            Some(LoadRequest::default())
        };
        let messages = stream::iter([LoadRequest { batch: Some(batch) }])
            .chain(commit.into_stream().filter_map(std::future::ready));
        let mut client = TransferClient::new(self.database.connection.channel());
        async move {
            let answer = tokio::time::timeout(PATIENCE, client.load(messages)).await;
            drop(seat);
            let answer =
                answer.map_err(|_| Status::unavailable("the server does not answer"))??;
            let best = answer.get_ref().best_batch_bytes as usize;
            window.batch_bytes.store(best.min(LARGEST_BATCH_BYTES), Relaxed);
            Ok(())
        }
        .boxed()
    }

    fn settle_all_but(&mut self, mut left: usize) -> Result<()> {
        while self.sent.len() > left {
            let (rows, sending) = self.sent.pop_front().expect("there are some");
            let answer = wait(sending)?;
            if answer.is_err() {
                // Those behind it will never get their turn, and so are sent again one by one.
                (left, self.last_commit) = (0, None);
            }
            if let Err(error) = self.settle(rows, Some(answer)) {
                self.sent.clear();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Sees a batch through, when all before it are done.
    fn settle(&mut self, rows: Rows, answer: Option<Result<(), Status>>) -> Result<()> {
        let (began, first_place) = (Instant::now(), rows.marks[0].1);
        let mut answer = answer.unwrap_or_else(|| wait(self.call(&rows, None)));
        let is_passing = |status: &Status| {
            is_transient(status) || matches!(status.code(), Code::Aborted | Code::Unknown)
        };
        let mut pause = Duration::ZERO;
        while answer.as_ref().is_err_and(is_passing) && began.elapsed() < PATIENCE {
            std::thread::sleep(pause);
            pause = (pause * 2).clamp(Duration::from_millis(10), Duration::from_secs(1));
            answer = wait(self.call(&rows, None));
        }
        let outcome = match answer {
            Ok(()) => {
                self.loaded += rows.marks.len() as u64;
                self.progress.add(rows.marks.len() as u64);
                return Ok(());
            }
            Err(status) if is_about_rows(&status) && rows.marks.len() > 1 => {
                return rows.halves().into_iter().try_for_each(|half| self.settle(half, None));
            }
            Err(status) if is_about_rows(&status) => {
                self.origin.refused(first_place, rows.first_key(), status)
            }
            Err(status) => {
                use Code::*;
                let is_refusal =
                    [PermissionDenied, Unauthenticated, Unimplemented].contains(&status.code());
                self.doubtful_until = (!is_refusal).then(|| rows.last_place());
                Err(anyhow!("{}", status.message()))
            }
        };
        outcome.inspect_err(|_| self.stopped_at = Some(first_place))
    }
}
