//! A database on another server of the Spanner API, as `spanner://HOST:PORT/DATABASE`.

use anyhow::{Context, Result};
use toji_client::Credentials;

use crate::copy::{Copy, Source, Visit};
use crate::definition::{Definition, quoted};
use crate::shape::Shape;
use crate::snapshot::Snapshot;
use crate::{Database, Server};

pub const SCHEME: &str = "spanner://";

pub struct Spanner {
    url: String,
    snapshot: Snapshot,
    definition: Definition,
    /// What does not carry over.
    notes: Vec<String>,
}

impl Spanner {
    pub fn open(url: &str, credentials: Credentials) -> Result<Self> {
        let parts = url.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/'));
        let (endpoint, name) = parts.context(
            "a Spanner source is spanner://HOST:PORT/projects/P/instances/I/databases/D",
        )?;
        let database = Server { endpoint: endpoint.into(), credentials }.database(Some(name))?;
        let mut notes = Vec::new();
        let define = |statements: &[String], descriptors| {
            let mut definition = Definition { descriptors, ..Definition::default() };
            for statement in statements {
                let Err(error) = definition.apply(statement) else { continue };
                let first_line = statement.lines().next().unwrap_or_default();
                notes.push(format!("`{first_line}` is left out: {error}"));
            }
            Ok(definition)
        };
        let (snapshot, mut definition) =
            database.defined_snapshot(define).context(url.to_owned())?;
        snapshot.advance_sequences(&mut definition)?;
        Ok(Self { url: url.into(), snapshot, definition, notes })
    }

    /// The DDL, with comments.
    pub fn plan(&self) -> String {
        let id = self.url.rsplit('/').next().unwrap_or_default();
        crate::shards::comments(&self.notes) + &self.definition.script(id)
    }

    /// `script` is DDL to use in place of the source's own.
    pub fn copy_to(self, database: &Database, script: Option<&str>) -> Result<()> {
        let definition = match script {
            Some(script) => Definition::from_script(script, self.definition.descriptors.clone())?,
            None => {
                let lost = self.notes.iter().find(|note| note.starts_with("`CREATE TABLE"));
                if let Some(lost) = lost {
                    anyhow::bail!(
                        "{lost}\nReview the schema with `toji import plan`, and pass it with --schema."
                    );
                }
                self.notes.iter().for_each(|note| eprintln!("{note}"));
                self.definition.clone()
            }
        };
        let copy = Copy::begin(database, &definition)?;
        copy.run(&mut [self], copy.whole_tables()?)?;
        copy.finish(Vec::new())
    }
}

impl Source for Spanner {
    fn name(&self) -> String {
        self.url.clone()
    }

    fn count(&mut self, shape: &Shape) -> Result<u64> {
        let sql = format!("SELECT COUNT(*) FROM {}", quoted(&shape.table.name));
        Ok(self.snapshot.number(&sql)?.unwrap_or_default() as u64)
    }

    fn read(&mut self, shape: &Shape, visit: Visit) -> Result<()> {
        self.snapshot
            .read(shape, |values| values.chunks(shape.positions.len()).try_for_each(&mut *visit))
    }
}
