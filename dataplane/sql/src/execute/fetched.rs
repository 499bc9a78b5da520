use bytes::Bytes;
use toji_encoding::Span;
use toji_schema::Result;

use crate::{Read, memory::Held};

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
