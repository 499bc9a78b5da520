//! A correlated subquery whose condition gives no key would scan its table for each outer row.
//! So a scan that finds itself reading the same keys again keeps the rows that it has come to, by
//! the columns that are compared. Later runs look those up, and read on only if they need more.

use bytes::Bytes;
use toji_encoding::Span;
use toji_schema::{Result, Value};

use super::{
    Run,
    key::{Key, KeyMap},
    scan::{Source, read_of},
};
use crate::{
    Read,
    memory::{Held, row_bytes},
    plan::Scan,
};

pub struct Remembered<'a> {
    spans: Vec<Span>,
    rows: KeyMap<Vec<(Bytes, Bytes)>>,
    /// What is left after those rows.
    rest: Read,
    held: Held<'a>,
}

impl<'a> Run<'a> {
    /// Whether the scan's last run was over the same spans.
    pub(super) fn remembers(&self, node: usize, spans: &[Span]) -> bool {
        self.remembered.get(&node).is_some_and(|known| known.spans == spans)
    }

    /// The rows that may pass the scan's filter now, if its last run was over the same spans.
    pub(super) fn recall(&mut self, node: usize, scan: &Scan, spans: &[Span]) -> Option<Source> {
        if !self.remembers(node, spans) {
            let (rest, held) = (read_of(scan, spans.to_vec()), self.hold());
            let fresh = Remembered { spans: spans.to_vec(), rows: KeyMap::default(), rest, held };
            self.remembered.insert(node, fresh);
            return None;
        }
        let stack = self.stack.len();
        let key: Result<Vec<_>> = scan.probes.iter().map(|probe| self.eval_now(&probe.1)).collect();
        // An error is left for the filter to meet, if any row gets that far.
        self.stack.truncate(stack);
        let known = &self.remembered[&node];
        Some((known.rows.get(&key.ok()?[..]).cloned().unwrap_or_default(), known.rest.clone()))
    }

    /// Adds the page that follows those remembered, and says whether there was room for it.
    pub(super) fn remember(
        &mut self,
        node: usize,
        scan: &Scan,
        page: &[(Bytes, Bytes)],
        rest: &Read,
    ) -> Result<bool> {
        let has_room = |known: &&mut Remembered<'_>| !known.held.is_crowded();
        let Some(known) = self.remembered.get_mut(&node).filter(has_room) else { return Ok(false) };
        let mut row = vec![Value::Null; scan.table.columns.len()];
        let is_probed = |column| scan.probes.iter().any(|probe| probe.0 == column);
        for (stored, cells) in page {
            scan.layout().decode_into(&scan.table, stored, cells, &mut row, is_probed)?;
            let key: Vec<_> = scan.probes.iter().map(|probe| row[probe.0].clone()).collect();
            known.held.grow(stored.len() + cells.len() + 2 * row_bytes(&key))?;
            // Copies, since the originals keep whole blocks of the table alive.
            let copy = (Bytes::copy_from_slice(stored), Bytes::copy_from_slice(cells));
            known.rows.entry(Key::new(&key)).or_insert_with(|| Vec::with_capacity(1)).push(copy);
        }
        known.rest = rest.clone();
        Ok(true)
    }
}
