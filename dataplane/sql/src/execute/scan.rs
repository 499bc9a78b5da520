use async_trait::async_trait;
use bytes::Bytes;
use toji_encoding::{
    KeyRange, Span,
    key::{self, DatabaseId, Direction},
};
use toji_schema::{Error, Result, Type, Value, sort_spans};

use super::{BATCH_ROWS, Batch, Fetched, Operator, Run};
use crate::{
    Read,
    plan::{Equal, Node, Scan, Seek},
};

/// IN lists on several key columns multiply. Past this many keys the later lists are left to the
/// filter, where the optimizer has kept them.
const MAX_COMBINATIONS: usize = 100_000;

/// So few rows are quicker to go through again than to remember.
const FEW_ROWS: usize = 64;

/// Stored rows to begin with, and what to read after them.
pub type Source = (Vec<(Bytes, Bytes)>, Read);

pub struct Scanner<'a> {
    node: &'a Node,
    scan: &'a Scan,
    read: Option<Read>,
    page: std::vec::IntoIter<(Bytes, Bytes)>,
    /// Its pages are added to those that it remembers.
    remembers: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(node: &'a Node, scan: &'a Scan, source: Option<Source>) -> Self {
        let (page, read) = source.unzip();
        Self { node, scan, read, page: page.unwrap_or_default().into_iter(), remembers: false }
    }

    async fn begin(&mut self, run: &mut Run<'a>) -> Result<Read> {
        let (id, scan) = (self.node.id, self.scan);
        let spans = spans_of(scan, run).await?;
        let is_repeated = !scan.probes.is_empty() && run.profile.of(id).executions > 1;
        let is_known = is_repeated && run.remembers(id, &spans);
        let fetched = run.fetched.get(&id).filter(|_| !is_known);
        let fetched = fetched.and_then(|all| all.rows_in(&spans, scan.reverse));
        if is_repeated
            && fetched.as_ref().is_none_or(|rows| rows.len() > FEW_ROWS)
            && let Some((rows, read)) = run.recall(id, scan, &spans)
        {
            (self.page, self.remembers) = (rows.into_iter(), true);
            return Ok(read);
        }
        Ok(match fetched {
            Some(rows) => {
                self.page = rows.into_iter();
                read_of(scan, Vec::new())
            }
            None => read_of(scan, spans),
        })
    }
}

#[async_trait]
impl<'a> Operator<'a> for Scanner<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        let scan = self.scan;
        let read = match &mut self.read {
            Some(read) => read,
            None => {
                let read = self.begin(run).await?;
                self.read.insert(read)
            }
        };
        if self.page.len() == 0 && !read.spans.is_empty() {
            // A filter may drop most rows, so pages grow even when few are wanted.
            read.max_rows = (read.max_rows * 4).max(wanted).clamp(1, BATCH_ROWS);
            let page = match scan.riders.is_empty() {
                true => run.host.read(read).await?,
                false => read_with_riders(scan, read, run).await?,
            };
            self.remembers = self.remembers && run.remember(self.node.id, scan, &page, read)?;
            self.page = page.into_iter();
            run.step(self.page.len()).await;
        }
        let (mut out, unread) = (Batch::default(), self.page.len());
        while !out.is_full(wanted)
            && let Some((key, cells)) = self.page.next()
        {
            let first = scan.tested.as_ref().unwrap_or(&scan.wanted);
            decode(scan, (&key, &cells), first, &mut run.frame[scan.slots()])?;
            for (slot, value) in &scan.computed {
                run.frame[*slot] = run.eval(value).await?;
            }
            if run.holds(&scan.filter).await? {
                if scan.tested.is_some() {
                    decode(scan, (&key, &cells), &scan.wanted, &mut run.frame[scan.slots()])?;
                }
                out.push(&self.node.output, &run.frame);
            }
        }
        run.profile.of_mut(self.node.id).scanned += (unread - self.page.len()) as u64;
        out.ending(self.page.len() == 0 && read.spans.is_empty())
    }
}

/// The sorted spans of the scan's seeks, given the values that are now in the frame.
pub async fn spans_of<'a>(scan: &'a Scan, run: &mut Run<'a>) -> Result<Vec<Span>> {
    let mut spans = Vec::new();
    add_spans(scan, run, &mut spans).await?;
    sort_spans(&mut spans);
    Ok(spans)
}

pub fn read_of(scan: &Scan, spans: Vec<Span>) -> Read {
    Read {
        tags: if spans.is_empty() { Vec::new() } else { vec![scan.layout().tag()] },
        spans: spans.into(),
        cells: scan.cells,
        reverse: scan.reverse,
        exclusive: scan.exclusive,
        max_rows: 0,
    }
}

#[inline]
fn decode(
    scan: &Scan,
    (key, cells): (&[u8], &[u8]),
    wanted: &[bool],
    row: &mut [Value],
) -> Result<()> {
    scan.layout().decode_into(&scan.table, key, cells, row, |column| wanted[column])?;
    let is_pending =
        |(value, wanted): (&Value, &bool)| *wanted && matches!(value, Value::CommitTimestamp);
    match row.iter().zip(wanted).position(is_pending) {
        Some(column) => Err(Error::precondition(format!(
            "Column {}.{} cannot be read: this transaction wrote its commit timestamp there",
            scan.table.name, scan.table.columns[column].name
        ))),
        None => Ok(()),
    }
}

/// Reads a page of rows with those interleaved in them, which it leaves for their own scans.
async fn read_with_riders<'a>(
    scan: &Scan,
    read: &mut Read,
    run: &mut Run<'a>,
) -> Result<Vec<(Bytes, Bytes)>> {
    if read.tags.len() == 1 {
        for span in &mut read.spans {
            if let Span::Key(key) = span {
                *span = Span::Range(KeyRange::prefix(key));
            }
        }
        for rider in &scan.riders {
            read.tags.push(rider.tag);
            read.cells = read.cells.union(rider.cells);
        }
    }
    // A page has no more parents than this, and the other spans may be very many.
    let later = read.spans.split_off(read.spans.len().min(BATCH_ROWS));
    let asked: Vec<_> = read.spans.iter().cloned().collect();
    let page = run.host.read(read).await?;
    let tags: Vec<_> =
        page.iter().map(|(key, _)| key::last_tag(DatabaseId::split(key).1)).collect();
    let of_table = |tag| {
        let rows = page.iter().zip(&tags).filter(|(_, own)| **own == Some(tag));
        rows.map(|(row, _)| row.clone()).collect()
    };
    for rider in &scan.riders {
        let fetched = Fetched::new(asked.clone(), read, of_table(rider.tag), run.hold())?;
        run.fetched.insert(rider.node, fetched);
    }
    for span in std::mem::replace(&mut read.spans, later).into_iter().rev() {
        read.spans.push_front(span);
    }
    Ok(of_table(scan.layout().tag()))
}

/// Adds the spans of the scan's seeks, given the values that are now in the frame.
pub async fn add_spans<'a>(scan: &'a Scan, run: &mut Run<'a>, out: &mut Vec<Span>) -> Result<()> {
    for seek in &scan.seeks {
        let start = run.stack.len();
        for (_, value) in &seek.equal {
            let value = run.eval(value).await?;
            run.stack.push(value);
        }
        let mut bounds = [None, None];
        for (value, bound) in bounds.iter_mut().zip(&seek.bounds) {
            if let Some(bound) = bound {
                *value = Some((run.eval(&bound.value).await?, bound.inclusive));
            }
        }
        if !bounds.iter().flatten().any(|(value, _)| value.is_null()) {
            Keys { scan, seek, database: run.host.database(), bounds }
                .add(&mut run.stack[start..], out);
        }
        run.stack.truncate(start);
    }
    Ok(())
}

struct Keys<'a> {
    scan: &'a Scan,
    seek: &'a Seek,
    database: DatabaseId,
    bounds: [Option<(Value, bool)>; 2],
}

impl Keys<'_> {
    /// `prefix` has the value, or the array of values, for each column that is to be equal.
    fn add(&self, prefix: &mut [Value], out: &mut Vec<Span>) {
        let (mut lists, mut combinations, mut length) = (Vec::new(), 1usize, prefix.len());
        for (position, (value, (equal, _))) in prefix.iter().zip(&self.seek.equal).enumerate() {
            match (value, equal) {
                (Value::Null, Equal::To | Equal::AnyOf) => return,
                (Value::Array(list), _) => {
                    if !lists.is_empty()
                        && combinations.saturating_mul(list.len()) > MAX_COMBINATIONS
                    {
                        length = position;
                        break;
                    }
                    combinations *= list.len();
                    lists.push((position, list.clone()));
                }
                _ => {}
            }
        }
        for mut combination in 0..combinations {
            for (position, list) in &lists {
                prefix[*position] = list[combination % list.len()].clone();
                combination /= list.len();
            }
            if lists.iter().all(|(position, _)| !prefix[*position].is_null()) {
                out.push(self.span(&prefix[..length]));
            }
        }
    }

    fn span(&self, prefix: &[Value]) -> Span {
        let layout = self.scan.layout();
        let stored =
            |next: Option<&Value>| layout.stored_key(self.database, prefix.iter().chain(next));
        let Some(next) = layout.key.get(prefix.len()) else {
            return Span::Key(stored(None).into());
        };
        if prefix.len() < self.seek.equal.len() || self.bounds.iter().all(Option::is_none) {
            return Span::Range(KeyRange::prefix(&stored(None)));
        }
        // A comparison never holds for NULL or NaN, which sort below every other value.
        let is_float = self.scan.table.columns[next.column].ty == Type::Float64;
        let lowest = (if is_float { f64::NAN.into() } else { Value::Null }, false);
        let mut ends = [self.bounds[0].as_ref().or(Some(&lowest)), self.bounds[1].as_ref()];
        if next.direction == Direction::Descending {
            ends.reverse();
        }
        let edge = |end: Option<&(Value, bool)>, is_start: bool| {
            let key = stored(end.map(|(value, _)| value));
            let inclusive = end.is_none_or(|(_, inclusive)| *inclusive);
            if inclusive == is_start { key } else { key::after_prefix(&key) }
        };
        Span::Range(KeyRange::new(edge(ends[0], true), edge(ends[1], false)))
    }
}
