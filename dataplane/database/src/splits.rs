//! A database's splits, in terms of its tables.

use std::time::Duration;

use toji_cluster::Hotspot;
use toji_encoding::Timestamp;
use toji_proto::google::spanner::admin::database::v1::SplitPoints;
use toji_schema::{Error, Result, Value};

use crate::error::from_cluster;
use crate::table_read::source_of;
use crate::{Database, Databases, limits};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

impl Databases {
    /// Has a split begin at each of these keys until its time. One in the past takes that back.
    pub async fn add_split_points(
        &self,
        name: &str,
        points: &[(&SplitPoints, Option<Timestamp>)],
    ) -> Result<()> {
        limits::SPLIT_POINTS.check(points.iter().map(|(points, _)| points.keys.len()).sum())?;
        let (database, now) = (self.open_now(name).await?.database, self.0.env.wall_clock());
        let mut pins = Vec::new();
        for &(points, expiry) in points {
            let expiry = expiry.unwrap_or(now.plus(10 * DAY));
            if expiry > now.plus(30 * DAY) {
                return Err(Error::invalid("A split point must expire within 30 days"));
            }
            let table = match database.schema.index_named(&points.index) {
                Some((table, _)) if points.table.is_empty() => table,
                _ => database.schema.require_table(&points.table)?,
            };
            let (layout, _) = source_of(table, &points.index)?;
            for parts in points.keys.iter().map(|key| key.key_parts.as_ref()) {
                let parts = parts.map_or(&[][..], |parts| &parts.values);
                let values = layout.key.iter().zip(parts);
                let values = values
                    .map(|(part, wire)| Value::from_wire(wire, &table.columns[part.column].ty));
                let values =
                    values.collect::<Option<Vec<_>>>().filter(|values| values.len() == parts.len());
                let values = values.filter(|values| !values.is_empty()).ok_or_else(|| {
                    Error::invalid(format!(
                        "A split point of {} must be the start of a key",
                        table.name
                    ))
                })?;
                let key = layout.stored_key(database.id, &values);
                limits::KEY_BYTES.check(key.len())?;
                pins.push((key.into(), expiry));
            }
        }
        self.0.cluster.pin(pins).await.map_err(from_cluster)
    }

    /// The rows of `SPANNER_SYS.SPLITS`.
    pub(crate) async fn splits(&self, database: &Database) -> Result<Vec<Vec<Value>>> {
        let splits = self.0.cluster.splits(database.id.range()).await.map_err(from_cluster)?;
        let row = |split: toji_cluster::SplitStatus| {
            let hotspot = split.hotspot.map(|hotspot| match hotspot {
                Hotspot::Row(key) => {
                    format!("one row: {}", database.describe_key(&key).unwrap_or_default())
                }
                Hotspot::RisingKey => "a rising key".into(),
                Hotspot::FallingKey => "a falling key".into(),
            });
            vec![
                database.describe_key(&split.range.start).into(),
                database.describe_key(&split.range.end).into(),
                i64::from(split.node).into(),
                (split.bytes as i64).into(),
                split.load.into(),
                split.is_pinned.into(),
                hotspot.into(),
            ]
        };
        Ok(splits.into_iter().map(row).collect())
    }
}
