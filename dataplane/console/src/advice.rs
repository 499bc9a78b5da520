//! What the heat map shows, in words: load that no split could share out.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, json};
use toji_database::names;
use toji_encoding::key::Direction;
use toji_statistics::{Cell, Frame, Heat};

use crate::cures;
use crate::heat_map::Band;

/// A band is judged by the last so many frames in which it had load.
const FRAMES: usize = 6;
/// In rows a second. An edge is told of long before it hurts, while its cure is still cheap.
const LEAST_EDGE_RATE: f32 = 3.0;
const LEAST_ROW_RATE: f32 = 20.0;
/// A row is hot with this share of its database's work, or with so many transactions waiting.
const HOT_SHARE: f32 = 0.15;
const HOT_WAITERS: f32 = 0.5;
const MOST_HOT_ROWS: usize = 3;

/// `seconds` is a frame's length.
pub(crate) fn on(bands: &[Band<'_>], frames: &[Frame], seconds: f32) -> Value {
    let mut findings = Vec::new();
    for band in bands {
        let recent: Vec<_> = band.cells.chunk_by(|a, b| a.0 == b.0).rev().take(FRAMES).collect();
        let range = band.database.id.range();
        let cells = recent.iter().flat_map(|own| &frames[own[0].0].cells);
        let units =
            cells.filter(|cell| range.contains(&cell.first)).map(|cell| cell.heat.units).sum();
        let edge = moving_edge(&recent, seconds).map(|edge| describe_edge(band, edge));
        let rows = hot_rows(&recent, units, seconds).into_iter().map(|row| describe_row(band, row));
        findings.extend(edge.into_iter().chain(rows).map(|mut finding| {
            finding["database"] = names::id(&band.database.name).into();
            finding["seen"] = (frames[recent[0][0].0].end.0 / 1000).into();
            finding
        }));
    }
    findings.into()
}

/// A band's cells in one frame.
type Column<'a> = &'a [(usize, &'a Cell)];

#[derive(Debug, PartialEq)]
struct Edge {
    /// In the order of the stored keys.
    is_rising: bool,
    rows_per_second: f32,
}

/// Whether the bulk of each frame's writes lies beyond the bulk of the frame's before. `recent` is
/// newest first.
fn moving_edge(recent: &[Column<'_>], seconds: f32) -> Option<Edge> {
    let written = |cells: Column<'_>| cells.iter().map(|(_, c)| c.heat.rows_written).sum::<f32>();
    let busy: Vec<_> =
        recent.iter().filter(|own| written(own) >= LEAST_EDGE_RATE * seconds).collect();
    let at_share = |cells: Column<'_>, share: f32| {
        let mut rest = written(cells) * share;
        let reaches = |cell: &&Cell| {
            rest -= cell.heat.rows_written;
            rest <= 0.0
        };
        let mut cells: Vec<_> = cells.iter().map(|(_, cell)| *cell).collect();
        cells.sort_by_key(|cell| &cell.first);
        cells.into_iter().find(reaches).map(|cell| cell.first.clone())
    };
    let is_before = |a: Column<'_>, b: Column<'_>| at_share(a, 0.8) < at_share(b, 0.2);
    let rises = busy.array_windows().all(|[later, earlier]| is_before(earlier, later));
    let falls = busy.array_windows().all(|[later, earlier]| is_before(later, earlier));
    let rows_per_second = busy.iter().map(|own| written(own)).fold(0.0, f32::max) / seconds;
    (busy.len() >= 3 && (rises || falls)).then_some(Edge { is_rising: rises, rows_per_second })
}

struct HotRow<'a> {
    key: &'a Bytes,
    /// Each for a second.
    heat: [f32; 3],
    share: f32,
}

/// `units` is the whole database's work in these frames.
fn hot_rows<'a>(recent: &[Column<'a>], units: f32, seconds: f32) -> Vec<HotRow<'a>> {
    let mut keys = BTreeMap::<_, Heat>::new();
    for (_, cell) in recent.iter().copied().flatten().filter(|(_, cell)| cell.first == cell.last) {
        *keys.entry(&cell.first).or_default() += cell.heat;
    }
    let row = |(key, heat): (_, Heat)| HotRow {
        key,
        heat: [heat.rows_read, heat.rows_written, heat.lock_wait_seconds]
            .map(|sum| sum / (seconds * recent.len() as f32)),
        share: heat.units / units.max(1.0),
    };
    let is_hot = |HotRow { heat: [reads, writes, waiters], share, .. }: &HotRow<'_>| {
        *waiters >= HOT_WAITERS || *share >= HOT_SHARE && reads + writes >= LEAST_ROW_RATE
    };
    let mut rows: Vec<_> = keys.into_iter().map(row).filter(is_hot).collect();
    rows.sort_by(|a, b| b.share.total_cmp(&a.share));
    rows.truncate(MOST_HOT_ROWS);
    rows
}

fn describe_edge(band: &Band<'_>, edge: Edge) -> Value {
    let source = band.source;
    let first = source.layout.key.first();
    let column = first.map_or("", |part| &source.table.columns[part.column].name);
    let is_descending = first.is_some_and(|part| part.direction == Direction::Descending);
    let kind = if source.index.is_some() { "global index" } else { "table" };
    let end = if edge.is_rising { "end" } else { "start" };
    let moves = if edge.is_rising != is_descending { "grows" } else { "shrinks" };
    let order = if is_descending { " DESC" } else { "" };
    json!({
        "title": format!("The {kind} {} has one hot edge", source.name),
        "text": format!(
            "Its key begins with {column}{order}, which only {moves}, so {:.0} rows a second are \
             written at its {end}. One split takes them all, so more nodes will not help.",
            edge.rows_per_second
        ),
        "cures": cures::for_edge(band.database, source),
    })
}

fn describe_row(band: &Band<'_>, HotRow { key, heat, share }: HotRow<'_>) -> Value {
    let [reads, writes, waiters] = heat;
    let cure = match writes > 0.0 && (waiters >= HOT_WAITERS || writes * 4.0 > reads) {
        true => {
            "Spread it over several rows, write to one at random and add them up to read. Or \
             gather many changes into one commit."
        }
        false => {
            "Cache it in the application. Read it outside read-write transactions, so that \
             all three pods of its node share the reads."
        }
    };
    json!({
        "title": format!("{} is a hot row", band.database.describe_key(key).unwrap_or_default()),
        "text": format!(
            "It has {:.0}% of the database's load: {reads:.0} reads and {writes:.0} writes a second, \
             with {waiters:.1} transactions waiting for it on average. A row cannot be split.",
            share * 100.0
        ),
        "cures": [{ "text": cure }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four frames of ten cells, newest first, with keys by frame and cell.
    fn judge<T>(rows: f32, key: fn(u8, u8) -> u8, by: fn(&[Column<'_>]) -> T) -> T {
        let heat = Heat { rows_written: rows, units: rows, ..Heat::default() };
        let cell = |key| Cell { first: vec![key].into(), last: vec![key].into(), heat };
        let frame = |frame| (0..10).map(|at| cell(key(frame, at))).collect::<Vec<_>>();
        let frames = [3, 2, 1, 0].map(frame);
        let frames = frames.each_ref().map(|own| own.iter().map(|c| (0, c)).collect::<Vec<_>>());
        by(&frames.each_ref().map(Vec::as_slice))
    }

    #[test]
    fn only_busy_keys_that_keep_moving_one_way_are_an_edge() {
        let edge = |rows, key| judge(rows, key, |own| moving_edge(own, 10.0)).map(|e| e.is_rising);
        assert_eq!(edge(100.0, |frame, at| frame * 10 + at), Some(true));
        assert_eq!(edge(100.0, |frame, at| 100 - frame * 10 + at), Some(false));
        assert_eq!(edge(100.0, |frame, at| at * 10 + frame), None, "spread evenly");
        assert_eq!(edge(100.0, |frame, at| frame % 2 * 10 + at), None, "back and forth");
        assert_eq!(edge(100.0, |_, _| 7), None, "one row");
        assert_eq!(edge(1.0, |frame, at| frame * 10 + at), None, "nearly idle");
    }

    #[test]
    fn a_row_is_hot_only_with_a_large_share() {
        let hot = |key| judge(100.0, key, |own| hot_rows(own, 4000.0, 10.0).len());
        assert_eq!((hot(|_, at| at), hot(|_, at| at.min(7))), (0, 1));
    }
}
