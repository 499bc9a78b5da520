//! Carries out what the user asked for, and says how it went.

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use toji_database::names;
use toji_proto::google::spanner::v1::result_set_stats::RowCount;
use toji_proto::google::spanner::v1::{Type, struct_type};

use super::admin::Admin;
use super::input::{HELP, Request};
use super::output::{self, Format, Printer, Style};
use super::session::{Outcome, Session};
use crate::client::Channel;

const NO_DATABASE: &str = "no database is chosen: pass --database, or see SHOW DATABASES and USE";
const COLUMNS: &str = "SELECT COLUMN_NAME AS `Column`, SPANNER_TYPE AS Type, IS_NULLABLE = 'YES' AS Nullable,
    (SELECT ORDINAL_POSITION FROM INFORMATION_SCHEMA.INDEX_COLUMNS k WHERE INDEX_NAME = 'PRIMARY_KEY'
        AND k.TABLE_SCHEMA = c.TABLE_SCHEMA AND k.TABLE_NAME = c.TABLE_NAME
        AND k.COLUMN_NAME = c.COLUMN_NAME) AS Key,
    IFNULL(COLUMN_DEFAULT, 'AS (' || GENERATION_EXPRESSION || ')') AS `Default`
    FROM INFORMATION_SCHEMA.COLUMNS c
    WHERE LOWER(LTRIM(TABLE_SCHEMA || '.' || TABLE_NAME, '.')) = LOWER(@name) ORDER BY ORDINAL_POSITION";
const NAMES: &str =
    "SELECT DISTINCT Name FROM INFORMATION_SCHEMA.COLUMNS, UNNEST([TABLE_NAME, COLUMN_NAME]) Name
    WHERE TABLE_SCHEMA NOT IN ('INFORMATION_SCHEMA', 'SPANNER_SYS')
    UNION DISTINCT SELECT INDEX_NAME FROM INFORMATION_SCHEMA.INDEXES WHERE INDEX_TYPE = 'INDEX'";

pub struct Shell {
    channel: Channel,
    admin: Admin,
    pub style: Style,
    is_interactive: bool,
    session: Option<Session>,
    has_new_names: bool,
}

/// What is said of a statement, and text that goes before that.
#[derive(Default)]
struct Answer {
    text: String,
    summary: Option<String>,
}

fn count(number: usize, suffix: &str) -> String {
    format!("{number} {}{suffix}", if number == 1 { "row" } else { "rows" })
}

fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds => format!("{:.1} ms", seconds * 1000.0),
    }
}

/// Whether a statement of the schema makes this table or view, or an index or a key of it.
fn is_about(statement: &str, table: &str) -> bool {
    let heading: Vec<_> =
        statement.split('(').next().unwrap_or_default().split_whitespace().collect();
    let name = match heading[..] {
        [_, "TABLE" | "VIEW", name, ..] | [.., "ON", name] => name,
        _ => return false,
    };
    name.replace('`', "").eq_ignore_ascii_case(table)
}

impl Shell {
    pub async fn open(
        channel: Channel,
        database: Option<&str>,
        format: Format,
        is_interactive: bool,
    ) -> Result<Self> {
        let mut shell = Self {
            admin: Admin::new(channel.clone()),
            channel,
            style: Style { format, ..Style::default() },
            is_interactive,
            session: None,
            has_new_names: false,
        };
        if let Some(name) = database {
            shell.use_database(name).await?;
        } else if let [only] = &shell.admin.databases(shell.instance()).await?[..] {
            shell.use_database(only).await?;
        }
        Ok(shell)
    }

    pub fn prompt(&self) -> String {
        let mark = if self.is_in_transaction() { "*" } else { "" };
        format!("{}{mark}> ", self.database().map_or("toji", names::id))
    }

    fn is_in_transaction(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_in_transaction)
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().context(NO_DATABASE)
    }

    fn database(&self) -> Result<&str> {
        self.session.as_ref().map(Session::database).context(NO_DATABASE)
    }

    fn instance(&self) -> &str {
        self.database().map_or(names::DEFAULT_INSTANCE, names::parent)
    }

    fn qualify(&self, name: &str) -> String {
        if name.contains('/') {
            name.into()
        } else {
            format!("{}/databases/{name}", self.instance())
        }
    }

    async fn use_database(&mut self, name: &str) -> Result<()> {
        self.session = Some(Session::open(self.channel.clone(), self.qualify(name)).await?);
        self.has_new_names = true;
        Ok(())
    }

    /// The names to complete, if they may have changed.
    pub async fn new_names(&mut self) -> Option<BTreeSet<String>> {
        std::mem::take(&mut self.has_new_names).then_some(())?;
        let values = self.session().ok()?.look_up(NAMES, "").await.ok()?.values;
        Some(values.iter().filter_map(|value| output::text(value, &Type::default())).collect())
    }

    /// Tells whether there was one.
    pub async fn abandon_transaction(&mut self) -> bool {
        let Some(session) = &mut self.session else { return false };
        session.abandon_transaction().await
    }

    pub async fn run(&mut self, request: Request<'_>) -> Result<()> {
        let started = Instant::now();
        let Answer { text, summary } = self.carry_out(request).await?;
        let time = duration(started.elapsed());
        self.style.show(&text)?;
        match summary {
            Some(summary) if self.is_interactive => writeln!(stdout(), "{summary} ({time})\n")?,
            Some(summary) if self.style.format == Format::Table => writeln!(stdout(), "{summary}")?,
            _ => {}
        }
        Ok(())
    }

    async fn carry_out(&mut self, request: Request<'_>) -> Result<Answer> {
        use Request::*;
        let stands_alone = matches!(
            request,
            Partitioned(_) | Ddl(_) | Begin(_) | Use(_) | CreateDatabase(_) | DropDatabase(_)
        );
        if stands_alone && self.is_in_transaction() {
            bail!("this cannot be done inside a transaction: COMMIT or ROLLBACK first");
        }
        let style = self.style;
        match request {
            Sql { text, writes, mode } => {
                return answer(self.session()?.statement(text, writes, mode, style).await?, style);
            }
            Partitioned(text) => return answer(self.session()?.partitioned(text).await?, style),
            LookUp(sql) => return answer(self.session()?.look_up(sql, "").await?, style),
            Describe(table) => return self.describe(&table.replace('`', "")).await,
            ShowDatabases => {
                let databases = self.admin.databases(self.instance()).await?;
                let values = databases.iter().map(|name| names::id(name).into()).collect();
                let columns = vec![struct_type::Field { name: "Database".into(), r#type: None }];
                return answer(Outcome { columns, values, ..Default::default() }, style);
            }
            ShowSchema(table) => {
                let statements = self.schema(table.map(|name| name.replace('`', ""))).await?;
                let text = statements.iter().map(|statement| format!("{statement};\n\n")).collect();
                return Ok(Answer { text, summary: None });
            }
            Help | Exit => return Ok(Answer { text: format!("{HELP}\n"), summary: None }),
            Include(_) => bail!("\\i works only at the prompt, by itself"),
            ToggleExpanded => {
                self.style.is_expanded ^= true;
                let layout = if style.is_expanded { "side by side" } else { "one under another" };
                let text = self.is_interactive.then(|| format!("Columns are shown {layout}.\n"));
                return Ok(Answer { text: text.unwrap_or_default(), summary: None });
            }
            Ddl(text) => {
                self.has_new_names = true;
                self.admin.change_schema(self.database()?, text).await?;
            }
            Begin(kind) => self.session()?.open_transaction(kind).await?,
            Commit => self.session()?.commit_transaction().await?,
            Rollback => {
                ensure!(self.abandon_transaction().await, "there is no transaction to roll back")
            }
            Use(name) => self.use_database(name).await?,
            CreateDatabase(text) => {
                let name = self.admin.create_database(self.instance(), text).await?;
                if self.session.is_none() {
                    self.use_database(&name).await?;
                }
            }
            DropDatabase(name) => {
                let name = self.qualify(name);
                self.admin.drop_database(&name).await?;
                self.session.take_if(|session| session.database() == name);
            }
        }
        Ok(Answer { text: String::new(), summary: Some("OK".into()) })
    }

    /// The statements that make the database, or one of its tables.
    async fn schema(&self, table: Option<String>) -> Result<Vec<String>> {
        let mut statements = self.admin.schema(self.database()?).await?;
        if let Some(table) = table {
            statements.retain(|statement| is_about(statement, &table));
            ensure!(!statements.is_empty(), "there is no table or view named {table}");
        }
        Ok(statements)
    }

    async fn describe(&mut self, table: &str) -> Result<Answer> {
        let columns = self.session()?.look_up(COLUMNS, table).await?;
        ensure!(!columns.values.is_empty(), "there is no table or view named {table}");
        let mut text = answer(columns, self.style)?.text;
        if self.style.format == Format::Table {
            let statements = self.admin.schema(self.database()?).await?.into_iter();
            let indexes = statements.filter(|statement| is_about(statement, table)).skip(1);
            text.extend(indexes.map(|statement| format!("{statement};\n")));
        }
        Ok(Answer { text, summary: None })
    }
}

/// Prints the rows that remain, and sums up.
fn answer(mut outcome: Outcome, style: Style) -> Result<Answer> {
    let (text, rows) = match &outcome.stats.query_plan {
        Some(plan) => {
            let text = super::plan::tree(plan);
            if outcome.stats.query_stats.is_none() {
                return Ok(Answer { text, summary: Some("Not run".into()) });
            }
            (text, outcome.values.len() / outcome.columns.len().max(1))
        }
        None => {
            outcome.print(style)?;
            outcome.printer.map(Printer::finish).transpose()?.unwrap_or_default()
        }
    };
    let summary = match outcome.stats.row_count {
        Some(RowCount::RowCountExact(changed)) => count(changed as usize, " changed"),
        Some(RowCount::RowCountLowerBound(changed)) => count(changed as usize, " or more changed"),
        None => count(rows, ""),
    };
    Ok(Answer { text, summary: Some(summary) })
}
