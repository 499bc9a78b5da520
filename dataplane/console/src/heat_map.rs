//! The Key Visualizer's picture: frames as columns, and a band of rows for each root table or
//! global index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use toji_database::{Database, Error, Result, Source, names};
use toji_encoding::key::{self, DatabaseId};
use toji_encoding::{KeyRange, Timestamp};
use toji_statistics::{Cell, Frame, Heat, group_of};

use crate::axis::Axis;
use crate::{Asking, Console, advice, unavailable};

const ROWS: usize = 240;
const LEAST_ROWS: usize = 12;
/// The busiest are shown.
const MOST_BANDS: usize = 16;
/// The newest frame is ready about this long after it ends.
const GATHERING_MICROS: u64 = 2_000_000;

type Metric = fn(&Heat) -> f32;

/// A root table or a global index, and its cells with the frame of each.
pub(crate) struct Band<'a> {
    pub database: &'a Database,
    pub source: Source<'a>,
    pub cells: Vec<(usize, &'a Cell)>,
}

impl Console {
    pub(crate) async fn heat_map(&self, asking: &Asking) -> Result<Value> {
        let metric: Metric = match asking.parameter("metric")? {
            "reads" => |heat| heat.rows_read,
            "writes" => |heat| heat.rows_written,
            "bytes" => |heat| heat.bytes,
            "cpu" => |heat| heat.cpu_seconds,
            "locks" => |heat| heat.lock_wait_seconds,
            _ => return Err(Error::invalid("`metric` must be reads, writes, bytes, cpu or locks")),
        };
        let (window, interval) = asking.window()?;
        let only = match asking.parameters.get("database") {
            Some(name) => Some(self.open(asking, name).await?.id),
            None => None,
        };
        let _turn = self.drawing.lock().await;
        let (statistics, now) = (self.databases.statistics(), self.databases.now().await?);
        let frames = statistics.frames(interval, now.minus(window));
        let (frames, weights) = tokio::join!(frames, statistics.weights());
        let frames = frames.map_err(unavailable)?;

        let cells = frames.iter().flat_map(|frame| &frame.cells);
        let (mut busy, mut databases) = (BTreeSet::new(), BTreeMap::new());
        busy.extend(cells.map(|cell| DatabaseId::split(&cell.first).0));
        for info in self.databases.all_databases().await? {
            if only.is_none_or(|id| id == info.id)
                && busy.contains(&info.id)
                && let Ok(database) = self.open(asking, &info.name).await
            {
                databases.insert(info.id, database);
            }
        }
        let step = Frame::length(interval).as_micros() as u64;
        let landmarks = weights.map(|weights| weights.landmarks).unwrap_or_default();
        let draw = move || {
            let bands = bands(&frames, &databases);
            let mut picture = Picture::new(&bands, &landmarks).draw(&frames, metric, (now, step));
            picture["advice"] = advice::on(&bands, &frames, step as f32 / 1e6);
            picture
        };
        Ok(self.env.compute(draw).await)
    }
}

/// In the order of their keys. Dropped tables and indexes are left out.
fn bands<'a>(
    frames: &'a [Frame],
    databases: &'a BTreeMap<DatabaseId, Arc<Database>>,
) -> Vec<Band<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (column, frame) in frames.iter().enumerate() {
        for cell in &frame.cells {
            groups.entry(group_of(&cell.first)).or_default().push((column, cell));
        }
    }
    let band = |(group, cells): (Option<(DatabaseId, u32)>, _)| {
        let database = &**databases.get(&group?.0)?;
        Some(Band { database, source: database.source(group?.1)?, cells })
    };
    let mut bands: Vec<_> = groups.into_iter().filter_map(band).collect();
    let units = |band: &Band<'_>| band.cells.iter().map(|(_, cell)| cell.heat.units).sum::<f32>();
    bands.sort_by_cached_key(|band| std::cmp::Reverse(units(band) as u64));
    bands.truncate(MOST_BANDS);
    bands.sort_by_key(|band| (band.database.id, band.source.root()));
    bands
}

struct Picture<'a> {
    bands: Vec<Placed<'a>>,
    rows: usize,
}

struct Placed<'a> {
    band: &'a Band<'a>,
    range: KeyRange,
    axis: Axis,
    top: usize,
    rows: usize,
}

impl<'a> Picture<'a> {
    fn new(bands: &'a [Band<'a>], landmarks: &[(Bytes, f32)]) -> Self {
        let claim = |band: &Band<'_>| (band.cells.len() as f32).sqrt();
        let (claims, mut top) = (bands.iter().map(claim).sum::<f32>(), 0);
        let place = |band: &'a Band<'a>| {
            let range = band.database.keys_under(band.source.root());
            let position = |bound: &Bytes| landmarks.partition_point(|(key, _)| key < bound);
            let landmarks = &landmarks[position(&range.start)..position(&range.end)];
            let axis =
                Axis::new(band.cells.iter().map(|(_, cell)| &cell.first).collect(), landmarks);
            let rows = ((ROWS as f32 * claim(band) / claims) as usize).max(LEAST_ROWS);
            top += rows;
            Placed { band, range, axis, top: top - rows, rows }
        };
        Self { bands: bands.iter().map(place).collect(), rows: top }
    }

    /// `step` is a column's time in microseconds.
    fn draw(&self, frames: &[Frame], metric: Metric, (now, step): (Timestamp, u64)) -> Value {
        let mut values = vec![vec![0.0; self.rows]; frames.len()];
        let mut rows = Vec::new();
        for placed in &self.bands {
            rows.extend(placed.paint(&mut values, metric));
        }
        let mut last_splits = Vec::new();
        let column = |(frame, values): (&Frame, Vec<f32>)| {
            // The newest of the long frames is still filling.
            let seconds =
                (step - frame.end.0.saturating_sub(now.0).min(step)).max(10_000_000) / 1_000_000;
            let rates = values.into_iter().map(|sum| three_digits(sum / seconds as f32));
            if !frame.splits.is_empty() {
                last_splits = self.bands.iter().flat_map(|own| own.splits(&frame.splits)).collect();
            }
            json!({ "end": frame.end.0 / 1000, "rates": rates.collect::<Value>(), "splits": last_splits })
        };
        let newest = frames.last().map_or(0, |frame| frame.end.0);
        json!({
            "end": newest.max(now.0.saturating_sub(GATHERING_MICROS) / step * step) / 1000,
            "step": step / 1000,
            "bands": self.bands.iter().map(Placed::heading).collect::<Value>(),
            "rows": rows,
            "frames": frames.iter().zip(values).map(column).collect::<Value>(),
        })
    }
}

impl Placed<'_> {
    fn heading(&self) -> Value {
        let Band { database, source, .. } = self.band;
        let inside = database.sources().filter(|own| own.root() == source.root()).skip(1);
        json!({
            "database": names::id(&database.name),
            "name": source.name,
            "isIndex": source.index.is_some(),
            "interleaved": inside.map(|own| own.name).collect::<Value>(),
            "top": self.top,
            "rows": self.rows,
        })
    }

    /// Adds each cell to the rows that it covers, and returns what is to be said of each row.
    fn paint(&self, values: &mut [Vec<f32>], metric: Metric) -> Vec<Value> {
        let height = self.rows as f32;
        let (mut totals, mut keys) = (vec![0.0; self.rows], BTreeMap::<_, f32>::new());
        for (column, Cell { first, last, heat }) in &self.band.cells {
            let start = self.axis.place(first).0 * height;
            let end = (self.axis.place(last).1 * height).max(start + 1e-3);
            for row in start as usize..(end.ceil() as usize).min(self.rows) {
                let share = (end.min(row as f32 + 1.0) - start.max(row as f32)) / (end - start);
                values[*column][self.top + row] += metric(heat) * share;
                totals[row] += metric(heat) * share;
                if first == last {
                    *keys.entry((row, first)).or_default() += metric(heat) * share;
                }
            }
        }
        let database = self.band.database;
        let key_at = |row: usize| self.axis.key_at(row as f32 / height);
        let describe = |row: usize| {
            // A root row is easier to read, where it is enough to tell this row from the last.
            let (key, root) = (key_at(row), root_of(key_at(row)));
            let is_new_root = row == 0 || root_of(key_at(row - 1)) != root;
            let own = keys.iter().skip_while(|((at, _), _)| *at < row);
            let mut own = own.take_while(|((at, _), _)| *at == row);
            let hot = own.find(|(_, heat)| **heat > totals[row] / 2.0);
            json!({
                "from": database.describe_key(if is_new_root { root } else { key }),
                "mostly": hot.and_then(|((_, key), _)| database.describe_key(key)),
            })
        };
        (0..self.rows).map(describe).collect()
    }

    /// The row at which each split begins, and its node. The first is at the top of the band.
    fn splits(&self, all: &[(Bytes, u32)]) -> Vec<(f64, u32)> {
        let first = all.partition_point(|(start, _)| *start <= self.range.start).saturating_sub(1);
        let inside = all[first..].iter().take_while(|(start, _)| *start < self.range.end);
        let row = |start: &Bytes| {
            let row = self.top as f32 + self.axis.place(start).0 * self.rows as f32;
            (f64::from(row) * 10.0).round() / 10.0
        };
        inside.map(|(start, node)| (row(start), *node)).collect()
    }
}

fn root_of(stored: &[u8]) -> &[u8] {
    &stored[..DatabaseId::LENGTH + key::root(&stored[DatabaseId::LENGTH..]).len()]
}

/// The figures come from samples, and there are very many of them.
fn three_digits(value: f32) -> Value {
    if !value.is_normal() {
        return 0.into();
    }
    let scale = 10_f64.powi(2 - value.log10().floor() as i32);
    ((f64::from(value) * scale).round() / scale).into()
}
