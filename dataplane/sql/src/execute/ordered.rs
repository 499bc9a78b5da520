//! A stable merge sort, which spills to disk when memory is short. Large joins and aggregates
//! are built on it too.

use std::{cmp::Ordering, collections::VecDeque, vec};

use toji_encoding::record;
use toji_schema::{Result, Value};

use super::Run;
use crate::{
    Scratch,
    memory::{Held, Spilled},
};

/// Few enough that sorting them holds up no other task for long.
const CHUNK_ROWS: usize = 8192;

/// Rows of one width, which are first all pushed and then taken in order of their first values.
pub struct Ordered<'a> {
    /// The node whose profile counts what is spilled.
    node: usize,
    /// For each value of the key, whether it descends.
    descending: Vec<bool>,
    width: usize,
    /// The newest rows, which are not sorted yet.
    open: Vec<Value>,
    /// In the order of their arrival, so those on disk come first.
    chunks: Vec<Chunk>,
    on_disk: usize,
    /// A binary heap of the chunks being merged, with the prefixes of their first rows.
    heap: Vec<(u64, usize)>,
    is_merging: bool,
    file: Option<(Box<dyn Scratch>, Spilled<'a>)>,
    /// For the rows that have not been spilled, and for one block of each chunk that has.
    held: Held<'a>,
    blocks_held: Held<'a>,
}

/// Sorted rows: some in memory, and then some blocks of the file, by offset and length.
#[derive(Default)]
struct Chunk {
    values: vec::IntoIter<Value>,
    blocks: VecDeque<(u64, usize)>,
}

/// A number that rises with the value, which settles most comparisons.
fn prefix(value: &Value) -> u64 {
    let signed = |number: i64| (number ^ i64::MIN) as u64;
    let leading = |bytes: &[u8]| {
        let (mut first, length) = ([0; 8], bytes.len().min(8));
        first[..length].copy_from_slice(&bytes[..length]);
        u64::from_be_bytes(first)
    };
    match value {
        Value::Int64(number) => signed(*number),
        Value::Date(date) => signed(date.0.into()),
        Value::Timestamp(moment) => signed((moment.nanos() >> 8) as i64),
        Value::String(text) => leading(text.as_bytes()),
        Value::Bytes(bytes) => leading(bytes),
        Value::Uuid(uuid) => leading(uuid.as_bytes()),
        Value::Float64(number) if !number.is_nan() => match (number + 0.0).to_bits() {
            bits if bits >> 63 == 1 => !bits,
            bits => bits | 1 << 63,
        },
        Value::CommitTimestamp => u64::MAX,
        _ => 0,
    }
}

impl<'a> Ordered<'a> {
    pub fn new(node: usize, descending: Vec<bool>, run: &mut Run<'a>) -> Self {
        Self {
            node,
            descending,
            width: 0,
            open: Vec::new(),
            chunks: Vec::new(),
            on_disk: 0,
            heap: Vec::new(),
            is_merging: false,
            file: None,
            held: run.hold(),
            blocks_held: run.hold(),
        }
    }

    /// In rising order of so many values.
    pub fn ascending(node: usize, key_length: usize, run: &mut Run<'a>) -> Self {
        Self::new(node, vec![false; key_length], run)
    }

    /// Takes the values out of `row`.
    #[inline]
    pub async fn push(&mut self, row: &mut Vec<Value>, run: &mut Run<'a>) -> Result<()> {
        self.width = row.len();
        self.held.grow(row.iter().map(Value::size).sum())?;
        self.open.append(row);
        if self.held.is_crowded() {
            Box::pin(self.spill(run)).await?;
        }
        if self.open.len() >= CHUNK_ROWS * self.width {
            self.close_chunk();
            run.step(CHUNK_ROWS).await;
        }
        Ok(())
    }

    /// Replaces `row` with the next, if there is one.
    #[inline]
    pub async fn next(&mut self, row: &mut Vec<Value>, run: &mut Run<'a>) -> Result<bool> {
        if !std::mem::replace(&mut self.is_merging, true) {
            Box::pin(self.begin_merge(0)).await?;
        }
        run.step(1).await;
        row.clear();
        self.pop(row).await
    }

    pub fn is_done(&self) -> bool {
        self.is_merging && self.heap.is_empty()
    }

    fn prefix_of(&self, row: &[Value]) -> u64 {
        if self.descending[0] { !prefix(&row[0]) } else { prefix(&row[0]) }
    }

    fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let mut orders = self.descending.iter().zip(a.iter().zip(b));
        let order = |(descends, (a, b)): (&bool, (&Value, &Value))| {
            Some(if *descends { b.cmp(a) } else { a.cmp(b) }).filter(|order| order.is_ne())
        };
        orders.find_map(order).unwrap_or(Ordering::Equal)
    }

    fn close_chunk(&mut self) {
        if self.open.is_empty() {
            return;
        }
        let starts = (0..self.open.len()).step_by(self.width);
        let mut order: Vec<_> = starts.map(|at| (self.prefix_of(&self.open[at..]), at)).collect();
        order.sort_unstable();
        for tied in order.chunk_by_mut(|a, b| a.0 == b.0) {
            tied.sort_by(|a, b| self.compare(&self.open[a.1..], &self.open[b.1..]));
        }
        let mut values = Vec::with_capacity(self.open.len());
        for (_, at) in order {
            values.extend(self.open[at..at + self.width].iter_mut().map(std::mem::take));
        }
        self.open.clear();
        self.chunks.push(Chunk { values: values.into_iter(), blocks: VecDeque::new() });
    }

    /// Merges the chunks in memory into one on disk. With no disk, memory is used up to its limit.
    async fn spill(&mut self, run: &mut Run<'a>) -> Result<()> {
        if self.file.is_none() {
            let Some(file) = run.host.scratch().await? else { return Ok(()) };
            self.file = Some((file, Spilled::new(run.host.memory())));
        }
        self.begin_merge(self.on_disk).await?;
        let block_bytes = (run.host.memory().statement_bytes() / 1024).min(1 << 20);
        let (mut chunk, mut largest) = (Chunk::default(), 0);
        while !self.heap.is_empty() {
            let (mut block, mut bytes) = (Vec::new(), 0);
            while bytes <= block_bytes && self.pop(&mut block).await? {
                bytes += block[block.len() - self.width..].iter().map(Value::size).sum::<usize>();
            }
            let (file, spilled) = self.file.as_mut().expect("it was opened above");
            let (offset, encoded) = (spilled.bytes as u64, record::encode(&block));
            spilled.grow(encoded.len())?;
            chunk.blocks.push_back((offset, encoded.len()));
            file.write_at(offset, encoded.into()).await?;
            largest = bytes.max(largest);
            run.profile.of_mut(self.node).spilled_rows += (block.len() / self.width) as u64;
            run.step(block.len()).await;
        }
        self.chunks.truncate(self.on_disk);
        self.chunks.push(chunk);
        (self.on_disk, self.open, self.held) = (self.chunks.len(), Vec::new(), run.hold());
        self.blocks_held.grow(largest)
    }

    async fn begin_merge(&mut self, first: usize) -> Result<()> {
        self.close_chunk();
        for chunk in first..self.chunks.len() {
            self.load_block(chunk).await?;
            self.heap.push((self.prefix_of(self.chunks[chunk].values.as_slice()), chunk));
        }
        (0..self.heap.len() / 2).rev().for_each(|position| self.sink(position));
        Ok(())
    }

    /// Brings the next rows of a chunk from the disk, if it has any there.
    async fn load_block(&mut self, chunk: usize) -> Result<()> {
        if let Some((file, _)) = &self.file
            && let Some((offset, length)) = self.chunks[chunk].blocks.pop_front()
        {
            let values: Vec<Value> = record::decode(&file.read_at(offset, length).await?)?;
            self.chunks[chunk].values = values.into_iter();
        }
        Ok(())
    }

    /// Appends the least row of the chunks being merged.
    #[inline]
    async fn pop(&mut self, out: &mut Vec<Value>) -> Result<bool> {
        let Some(&(_, chunk)) = self.heap.first() else { return Ok(false) };
        out.extend(self.chunks[chunk].values.by_ref().take(self.width));
        if self.chunks[chunk].values.len() == 0 {
            self.chunks[chunk].values = Default::default();
            Box::pin(self.load_block(chunk)).await?;
        }
        match self.chunks[chunk].values.as_slice() {
            [] => drop(self.heap.swap_remove(0)),
            rest => self.heap[0].0 = self.prefix_of(rest),
        }
        self.sink(0);
        Ok(true)
    }

    fn sink(&mut self, mut position: usize) {
        while 2 * position + 1 < self.heap.len() {
            let (left, right) = (2 * position + 1, 2 * position + 2);
            let least = left + usize::from(right < self.heap.len() && self.precedes(right, left));
            if !self.precedes(least, position) {
                return;
            }
            self.heap.swap(least, position);
            position = least;
        }
    }

    /// Of two places in the heap. Equal rows keep the order of their chunks.
    #[inline]
    fn precedes(&self, a: usize, b: usize) -> bool {
        let ((a_prefix, a), (b_prefix, b)) = (self.heap[a], self.heap[b]);
        if a_prefix != b_prefix {
            return a_prefix < b_prefix;
        }
        let first_row = |chunk: usize| self.chunks[chunk].values.as_slice();
        self.compare(first_row(a), first_row(b)).then(a.cmp(&b)).is_lt()
    }
}
