//! From PostgreSQL or MySQL servers with one schema to one database.
//!
//! `postgres` and `mysql` each give a `catalog`. `plan` makes a schema of the first shard's, and
//! `rows` makes each shard a source for the copy.

mod catalog;
mod columns;
mod ids;
mod mysql;
mod plan;
mod postgres;
mod postgres_tls;
mod roles;
mod rows;
mod server;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use toji_client::Credentials;
use toji_schema::Schema;

use self::catalog::Catalog;
use self::plan::Plan;
use self::roles::Role;
use self::rows::{Mapping, Shard};
use self::server::Server;
use crate::Database;
use crate::copy::{Copy, Task};
use crate::definition::Definition;
use crate::runtime::in_parallel;
use crate::shape::Shape;
use crate::spanner::{self, Spanner};

const STOP_WRITES: &str = "This is a copy for a cut-over: stop all writes to the source first. \
    What is written there during or after the copy is not carried over.";

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct Options {
    /// A shard: postgres://USER@HOST/DB or mysql://USER@HOST/DB, once for each. Or one
    /// spanner://HOST:PORT/DATABASE. A password can also be in PGPASSWORD or MYSQL_PWD.
    #[arg(long, value_name = "URL")]
    pub from: Vec<String>,
    /// The column that rows are sharded by.
    #[arg(long, value_name = "COLUMN", requires = "from")]
    shard_key: Option<String>,
    /// The table that has a row for each value of that key [default: found by name or foreign key].
    #[arg(long, value_name = "TABLE", requires = "shard_key")]
    root_table: Option<String>,
    /// A table with no sharding key of which each shard holds a part, and not a copy.
    #[arg(long, value_name = "TABLE", value_delimiter = ',', requires = "shard_key")]
    merge: Vec<String>,
    /// Make MySQL's 0000-00-00 NULL, instead of stopping at it.
    #[arg(long, requires = "from")]
    zero_dates_as_null: bool,
    #[arg(skip)]
    pub time_zone: Option<TimeZone>,
    /// Connect to the source by TLS, and trust the certificate authorities in this file.
    #[arg(long, value_name = "FILE", requires = "from")]
    source_ca: Option<PathBuf>,
    /// A file that holds a token for a spanner:// source.
    #[arg(long, value_name = "FILE", requires = "source_ca")]
    source_token_file: Option<PathBuf>,
}

/// Lines that stay comments, whatever the source's names hold.
pub(crate) fn comments(notes: &[String]) -> String {
    notes.iter().map(|note| format!("-- {}\n", note.replace(char::is_control, " "))).collect()
}

struct Shards {
    /// In the order of their names, so that the order of the flags does not matter.
    servers: Vec<Box<dyn Server>>,
    /// The first one's.
    catalog: Catalog,
    /// Each with whether a copy can go ahead.
    differences: Vec<(String, bool)>,
}

impl Options {
    fn spanner(&self) -> Result<Option<Spanner>> {
        ensure!(!self.from.is_empty(), "name a source, with --from URL");
        let Some(url) = self.from.iter().find(|url| url.starts_with(spanner::SCHEME)) else {
            ensure!(
                self.source_token_file.is_none(),
                "--source-token-file is for a spanner:// source"
            );
            return Ok(None);
        };
        let is_plain =
            self.shard_key.is_none() && self.time_zone.is_none() && !self.zero_dates_as_null;
        ensure!(
            self.from.len() == 1 && is_plain,
            "a spanner:// source stands alone, with no flags for shards"
        );
        Spanner::open(url, Credentials::new(self.source_ca.clone(), self.source_token_file.clone()))
            .map(Some)
    }

    fn shards(&self) -> Result<Shards> {
        ensure!(
            self.from.len() == 1 || self.shard_key.is_some(),
            "name the column that rows are sharded by, with --shard-key"
        );
        let mut all = in_parallel(usize::MAX, &self.from, |url| {
            let mut server = server::connect(url, self.source_ca.as_deref())?;
            let catalog = server
                .catalog()
                .with_context(|| format!("cannot read the catalog of {}", server.name()))?;
            Ok((server, catalog))
        })?;
        all.sort_by(|a, b| a.0.name().cmp(b.0.name()));
        if let Some(pair) = all.windows(2).find(|pair| pair[0].0.name() == pair[1].0.name()) {
            bail!("{} is given twice", pair[0].0.name());
        }
        let ((first, catalog), mut differences) = (&all[0], Vec::new());
        ensure!(!catalog.tables.is_empty(), "{} has no tables", first.name());
        for (server, other) in &all[1..] {
            let tell = |(what, is_mild)| {
                (format!("Unlike {}, shard {} {what}.", first.name(), server.name()), is_mild)
            };
            differences.extend(catalog.differences(other).into_iter().map(tell));
        }
        let (servers, mut catalogs): (_, Vec<_>) = all.into_iter().unzip();
        Ok(Shards { servers, catalog: catalogs.swap_remove(0), differences })
    }
}

/// DDL to review, with all that does not carry over in comments.
pub fn plan(options: &Options) -> Result<String> {
    if let Some(spanner) = options.spanner()? {
        return Ok(spanner.plan());
    }
    let Shards { servers, catalog, differences } = options.shards()?;
    let plan = Plan::new(&catalog, options)?;
    let mut notes = vec![format!(
        "From the catalog of {}. Review it, and pass it to `toji import --schema`.",
        servers[0].name()
    )];
    notes.push(STOP_WRITES.into());
    notes.extend(differences.into_iter().map(|(note, _)| note));
    notes.extend(catalog.others.iter().map(|what| format!("Left out: {what}.")));
    let mut script = comments(&notes);
    let mut tables = plan.tables.iter();
    for statement in toji_sql::print_ddl(&plan.definition.schema, "") {
        let notes = statement.starts_with("CREATE TABLE").then(|| tables.next()).flatten();
        script += &format!(
            "\n{}{statement};\n",
            notes.map(|table| comments(&table.notes)).unwrap_or_default()
        );
    }
    Ok(script)
}

/// `script` is DDL to use in place of the plan's.
pub fn import(database: &Database, options: &Options, script: Option<&str>) -> Result<()> {
    eprintln!("{STOP_WRITES}");
    if let Some(spanner) = options.spanner()? {
        return spanner.copy_to(database, script);
    }
    let Shards { servers, catalog, differences } = options.shards()?;
    differences.iter().for_each(|(note, _)| eprintln!("{note}"));
    ensure!(
        differences.iter().all(|(_, is_mild)| *is_mild),
        "the shards must have the same tables, columns and primary keys"
    );
    let plan = Plan::new(&catalog, options)?;
    let wanted = match script {
        Some(script) => {
            Definition::from_script(script, Vec::new()).context("the schema is invalid")?
        }
        None => plan.definition.clone(),
    };
    let copy = Copy::begin(database, &wanted)?;
    let (tasks, mapping) = map(&plan, &copy.schema)?;
    let shapes: Vec<_> = tasks.iter().map(|task| task.shape.clone()).collect();
    let shard = |server| Shard { server, catalog: &catalog, mapping: &mapping, options };
    let mut shards: Vec<_> = servers.into_iter().map(shard).collect();
    copy.run(&mut shards, tasks)?;

    let snapshot = database.snapshot()?.held()?;
    for planned in plan.tables.iter().filter(|table| !table.old_key.is_empty() && shards.len() > 1)
    {
        let key: Vec<_> =
            planned.old_key.iter().map(|column| &*planned.column(column).name).collect();
        let table = copy.schema.table_named(&planned.name);
        if let Some(table) =
            table.filter(|table| key.iter().all(|name| table.column_named(name).is_some()))
        {
            ids::report_repeats(&snapshot, table, &key)?;
        }
    }
    let columns =
        shapes.iter().flat_map(|shape| shape.columns().map(|column| (&*shape.table, column)));
    let statements = ids::skip_imported(&snapshot, &copy.schema, &columns.collect::<Vec<_>>())?;
    copy.finish(statements)
}

/// A table or a column goes to the one with its name in the plan, or else in the shards.
fn map(plan: &Plan, schema: &Schema) -> Result<(Vec<Task>, Mapping)> {
    let (mut tasks, mut mapping) = (Vec::new(), Mapping::new());
    for planned in &plan.tables {
        let Some(table) =
            schema.table_named(&planned.name).or_else(|| schema.table_named(&planned.source))
        else {
            println!("Table {} is not in the schema, and is left out.", planned.source);
            continue;
        };
        let (mut positions, mut sources) = (Vec::new(), Vec::new());
        for column in &planned.columns {
            match table.column_named(&column.name).or_else(|| table.column_named(&column.source)) {
                Some(position) if table.columns[position].generated.is_some() => {}
                Some(position) => {
                    positions.push(position);
                    sources.push(column.source.clone());
                }
                None => println!(
                    "Column {}.{} is not in the schema, and is left out.",
                    planned.source, column.source
                ),
            }
        }
        ensure!(
            !positions.is_empty(),
            "table {} has none of the columns of {}",
            table.name,
            planned.source
        );
        mapping.insert(table.tag(), (planned.source.clone(), sources));
        tasks.push(Task {
            shape: Shape::new(table, positions),
            is_replicated: planned.role == Role::Replicated,
        });
    }
    ensure!(!tasks.is_empty(), "the schema has none of the shards' tables");
    Ok((tasks, mapping))
}
