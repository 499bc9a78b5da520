use bytes::Bytes;
use toji_encoding::Span;
use toji_schema::{Code, Result, sort_spans};

use super::{BATCH_ROWS, Input, Run, scan};
use crate::{Read, memory::Held, plan::Node};

/// Reading ahead stops at this many rows for each outer row, and at this many rows or bytes in all.
const ROWS_EACH: usize = 64;
const MAX_ROWS: usize = 8 * BATCH_ROWS;
const MAX_BYTES: usize = 4 << 20;

/// Reads at once what the first scan of `inner` will want for each row of a fresh batch.
pub async fn read_ahead<'a>(
    outer: &mut Input<'a>,
    inner: &'a Node,
    run: &mut Run<'a>,
) -> Result<()> {
    let Some((node, scan)) = inner.first_scan().filter(|_| outer.batch_rows() > 1) else {
        return Ok(());
    };
    let (mut spans, stack) = (Vec::new(), run.stack.len());
    while spans.len() < MAX_ROWS && outer.advance(run) {
        // The scan may never run for this row. If it does, it will meet the error itself.
        match scan::add_spans(scan, run, &mut spans).await {
            Err(error) if error.code == Code::OutOfRange => run.stack.truncate(stack),
            result => result?,
        }
    }
    let most = (std::mem::take(&mut outer.position) * ROWS_EACH).min(MAX_ROWS);
    sort_spans(&mut spans);
    let mut read = Read { reverse: false, max_rows: most, ..scan::read_of(scan, spans.clone()) };
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while !read.spans.is_empty() && rows.len() < most && bytes < MAX_BYTES {
        let page = run.host.read(&mut read).await?;
        bytes += page.iter().map(|(_, cells)| cells.len()).sum::<usize>();
        rows.extend(page);
    }
    let fetched = Fetched::new(spans, &read, rows, run.hold())?;
    run.fetched.insert(node.id, fetched);
    Ok(())
}

/// Rows that were read ahead for a scan that will run many times, and the spans that they are
/// all the rows of. A run of the scan that wants anything else reads for itself.
pub struct Fetched<'a> {
    spans: Vec<Span>,
    /// In ascending order.
    rows: Vec<(Bytes, Bytes)>,
    _held: Held<'a>,
}

impl<'a> Fetched<'a> {
    /// From a forward read that was `asked` for these spans, and has `rest` still to do.
    pub fn new(
        mut asked: Vec<Span>,
        rest: &Read,
        rows: Vec<(Bytes, Bytes)>,
        mut held: Held<'a>,
    ) -> Result<Self> {
        if let Some(reached) = rest.spans.front().map(Span::start) {
            asked.retain(|span| span.start() < reached);
            if let Some(Span::Range(range)) = asked.last_mut() {
                range.end = (&range.end).min(reached).clone();
            }
        }
        held.grow(rows.iter().map(|(key, cells)| key.len() + cells.len() + 64).sum())?;
        Ok(Self { spans: asked, rows, _held: held })
    }

    fn covers(&self, span: &Span) -> bool {
        let after = self.spans.partition_point(|own| own.start() <= span.start());
        match (self.spans[..after].last(), span) {
            (Some(Span::Range(own)), Span::Range(range)) => own.covers(range),
            (Some(own), Span::Key(key)) => own.contains(key),
            _ => false,
        }
    }

    /// The rows of these sorted spans, if all of them are here.
    pub fn rows_in(&self, spans: &[Span], reverse: bool) -> Option<Vec<(Bytes, Bytes)>> {
        let mut rows = Vec::new();
        for span in spans {
            if !self.covers(span) {
                return None;
            }
            let from = &self.rows[self.rows.partition_point(|(key, _)| key < span.start())..];
            rows.extend(from.iter().take_while(|(key, _)| span.contains(key)).cloned());
        }
        if reverse {
            rows.reverse();
        }
        Some(rows)
    }
}
