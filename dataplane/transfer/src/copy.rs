//! Copies whole databases into one: table by table, from every source at once.
//!
//! Each batch commits with a *bookmark*, which says how many of its source's rows of that table
//! are in. A source gives its rows in one order, so a copy that is run again passes over as many.
//! It still reads them, and so the comparison at the end notices a source that has changed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use toji_client::{int, text, upsert};
use toji_proto::google::spanner::v1::Mutation;
use toji_schema::{Schema, Value};
use tonic::{Code, Status};

use crate::Database;
use crate::definition::{Definition, in_dependency_order, quoted};
use crate::loader::{self, Loader, Origin};
use crate::progress::{Progress, rows};
use crate::runtime::in_parallel;
use crate::shape::{Shape, Tally};

/// It is in the database for as long as the copy is unfinished.
pub const BOOKMARKS: &str = "TojiImportProgress";

pub type Visit<'a> = &'a mut dyn FnMut(&[Value]) -> Result<()>;

/// One snapshot of one database.
pub trait Source: Send {
    /// The same on every run, and with no password.
    fn name(&self) -> String;

    /// How many rows the source itself says that the table has.
    fn count(&mut self, shape: &Shape) -> Result<u64>;

    /// Shows `visit` each row, always in the same order.
    fn read(&mut self, shape: &Shape, visit: Visit) -> Result<()>;
}

pub struct Task {
    pub shape: Shape,
    /// Whether each source has the same rows, instead of a share of them.
    pub is_replicated: bool,
}

pub struct Copy<'a> {
    database: &'a Database,
    wanted: &'a Definition,
    /// As the database has it.
    pub schema: Schema,
    /// By table and source.
    bookmarks: BTreeMap<(String, String), u64>,
}

impl<'a> Copy<'a> {
    /// Gives the database the `wanted` schema, unless it has tables. Foreign keys come at the end.
    pub fn begin(database: &'a Database, wanted: &'a Definition) -> Result<Self> {
        ensure!(
            wanted.schema.table_named(BOOKMARKS).is_none(),
            "the source is an unfinished import"
        );
        let create = format!(
            "CREATE TABLE {BOOKMARKS} (TableName STRING(MAX), Source STRING(MAX), Copied INT64) \
             PRIMARY KEY (TableName, Source)"
        );
        let mut statements = wanted.for_loading(database.parent_and_id()?.1);
        statements.push(create.clone());
        if !database.exists()? {
            database.create(statements, &wanted.descriptors)?;
        } else {
            let schema = database.definition()?.schema;
            if schema.tables().next().is_none() {
                database.alter(statements, &wanted.descriptors)?;
            } else if schema.table_named(BOOKMARKS).is_none() {
                let snapshot = database.snapshot()?;
                for table in schema.tables() {
                    let any = snapshot
                        .number(&format!("SELECT 1 FROM {} LIMIT 1", quoted(&table.name)))?;
                    ensure!(
                        any.is_none(),
                        "{} has rows already, in table {}; import into a new or an empty database",
                        database.name,
                        table.name
                    );
                }
                database.alter(vec![create], &[])?;
            }
        }
        let mut bookmarks = BTreeMap::new();
        for row in database.snapshot()?.query(&format!("SELECT * FROM {BOOKMARKS}"))? {
            if let [Value::String(table), Value::String(source), Value::Int64(copied)] = &row[..] {
                bookmarks.insert((table.to_string(), source.to_string()), *copied as u64);
            }
        }
        Ok(Self { database, wanted, schema: database.definition()?.schema, bookmarks })
    }

    /// Copies, and then compares.
    pub fn run(&self, sources: &mut [impl Source], tasks: Vec<Task>) -> Result<()> {
        let names: Vec<_> = sources.iter().map(Source::name).collect();
        if let Some((_, other)) = self.bookmarks.keys().find(|(_, source)| !names.contains(source))
        {
            bail!("{} holds an unfinished import from {other}", self.database.name);
        }
        if !self.bookmarks.is_empty() {
            eprintln!("Resuming, with {} copied before.", rows(self.bookmarks.values().sum()));
        }
        let tasks =
            in_dependency_order(tasks, |Task { shape: own, .. }, Task { shape: other, .. }| {
                let other = other.table.tag();
                own.table.layout.parent() == Some(other)
                    || own
                        .table
                        .foreign_keys
                        .iter()
                        .any(|key| key.enforced && key.referenced_table == other)
            });
        for Task { shape, .. } in tasks.iter().filter(|task| task.is_replicated && names.len() > 1)
        {
            check_agreement(sources, shape)?;
        }
        let mut tallies = Vec::new();
        for Task { shape, is_replicated } in &tasks {
            let sources = if *is_replicated { &mut sources[..1] } else { &mut *sources };
            let tally = self.copy_table(sources, shape).map_err(|error| {
                anyhow::anyhow!("{error:#}\nThe import is unfinished. The same command goes on from where it stopped.")
            })?;
            eprintln!("Copied {}: {}", shape.table.name, rows(tally.rows));
            tallies.push((shape, tally));
        }
        let snapshot = self.database.snapshot()?.held()?;
        for (shape, theirs) in tallies {
            let (name, ours) = (&shape.table.name, snapshot.read_in_parallel(shape, |_| Ok(()))?);
            ensure!(
                ours == theirs,
                "table {name} differs: the source has {theirs}, and the copy has {ours}. If either was \
                 written to since the import began, drop the database and import again."
            );
            println!("{name}: {ours}, the same as in the source");
        }
        Ok(())
    }

    fn copy_table(&self, sources: &mut [impl Source], shape: &Shape) -> Result<Tally> {
        let table = &*shape.table.name;
        let counts = in_parallel(usize::MAX, &mut *sources, |source| {
            source.count(shape).with_context(|| format!("{}, table {table}", source.name()))
        })?;
        let progress = Progress::new(table, Some(counts.iter().sum()));
        let options = loader::Options { others: sources.len() - 1, ..Default::default() };
        let copy = |(source, count): (&mut dyn Source, u64)| {
            let name = source.name();
            let before = self.bookmarks.get(&(table.into(), name.clone())).copied().unwrap_or(0);
            progress.add(before);
            let mut loader =
                Loader::new(self.database, &options, &progress, Share { table, source: &name });
            let (mut tally, mut buffer) = (Tally::default(), Default::default());
            let read = source.read(shape, &mut |row| {
                tally.add(row, &mut buffer);
                if tally.rows > before { loader.push(shape, row, tally.rows) } else { Ok(()) }
            });
            loader.flush().and(read).with_context(|| format!("{name}, table {table}"))?;
            ensure!(
                tally.rows == count,
                "{name}, table {table}: it counts {}, but gave {}",
                rows(count),
                tally.rows
            );
            Ok(tally)
        };
        let shares = sources.iter_mut().map(|source| source as &mut dyn Source).zip(counts);
        Ok(in_parallel(usize::MAX, shares, copy)?.into_iter().sum())
    }

    /// Makes the last changes to the schema. After them the copy is no longer resumed.
    pub fn finish(self, mut statements: Vec<String>) -> Result<()> {
        statements.extend(self.wanted.after_loading(&self.schema));
        statements.push(format!("DROP TABLE {BOOKMARKS}"));
        self.database
            .alter(statements, &[])
            .context("every row is copied, but the schema cannot be finished")?;
        println!("{} is complete.", self.database.name);
        Ok(())
    }

    /// A task for each table that is wanted, with all of its columns.
    pub fn whole_tables(&self) -> Result<Vec<Task>> {
        let tables = self.wanted.schema.tables().map(Shape::writable);
        let task = |wanted: Shape| {
            let table = self.schema.require_table(&wanted.table.name)?;
            let positions = wanted.columns().map(|column| table.require_column(&column.name));
            Ok(Task {
                shape: Shape::new(table, positions.collect::<Result<Vec<_>, _>>()?),
                is_replicated: false,
            })
        };
        tables.filter(|shape| !shape.positions.is_empty()).map(task).collect()
    }
}

fn check_agreement(sources: &mut [impl Source], shape: &Shape) -> Result<()> {
    let table = &shape.table.name;
    let tallies = in_parallel(usize::MAX, sources, |source| {
        let (mut tally, mut buffer) = (Tally::default(), Default::default());
        let read = source.read(shape, &mut |row| {
            tally.add(row, &mut buffer);
            Ok(())
        });
        read.with_context(|| format!("{}, table {table}", source.name()))
            .and(Ok((source.name(), tally)))
    })?;
    if tallies.iter().any(|(_, tally)| *tally != tallies[0].1) {
        let lines: String =
            tallies.iter().map(|(name, tally)| format!("\n  {name}: {tally}")).collect();
        bail!(
            "table {table} has no sharding key, so each shard should hold the same copy of it, but \
             they differ:{lines}\nIf each holds a part of it instead, pass --merge {table}."
        );
    }
    Ok(())
}

/// One source's rows of one table.
struct Share<'a> {
    table: &'a str,
    source: &'a str,
}

impl Origin for Share<'_> {
    fn refused(&mut self, _: u64, key: String, cause: Status) -> Result<()> {
        let collides = cause.code() == Code::AlreadyExists;
        let what = if collides {
            "it collides with a row that is copied already, which is kept: "
        } else {
            ""
        };
        bail!("key {key}: {what}{}", cause.message())
    }

    fn bookmark(&self, place: u64) -> Option<Mutation> {
        let row = [text(self.table), text(self.source), int(place as i64)];
        Some(upsert(BOOKMARKS, ["TableName", "Source", "Copied"], row))
    }
}
