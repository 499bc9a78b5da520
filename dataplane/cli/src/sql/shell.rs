//! Queries, DML and transactions.

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use prost_types::Value;
use toji_database::names;
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;
use toji_proto::google::spanner::v1::result_set_stats::RowCount;
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_options::Mode;
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::*;
use tokio::task::JoinSet;
use tonic::{Code, Status};

use super::admin::Admin;
use super::input::{HELP, Request};
use super::output::{self, Format, Printer};
use crate::client::{Channel, Chunks};

/// Well within the time after which the server aborts an idle transaction.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(4);
const MAX_ATTEMPTS: usize = 20;
const COLUMNS: &str = "SELECT COLUMN_NAME AS `Column`, SPANNER_TYPE AS Type, IS_NULLABLE = 'YES' AS Nullable,
    (SELECT ORDINAL_POSITION FROM INFORMATION_SCHEMA.INDEX_COLUMNS k WHERE INDEX_NAME = 'PRIMARY_KEY'
        AND k.TABLE_SCHEMA = c.TABLE_SCHEMA AND k.TABLE_NAME = c.TABLE_NAME
        AND k.COLUMN_NAME = c.COLUMN_NAME) AS Key,
    IFNULL(COLUMN_DEFAULT, 'AS (' || GENERATION_EXPRESSION || ')') AS `Default`
    FROM INFORMATION_SCHEMA.COLUMNS c
    WHERE LOWER(LTRIM(TABLE_SCHEMA || '.' || TABLE_NAME, '.')) = LOWER(@name) ORDER BY ORDINAL_POSITION";
const NAMES: &str =
    "SELECT DISTINCT Name FROM INFORMATION_SCHEMA.COLUMNS, UNNEST([TABLE_NAME, COLUMN_NAME]) Name
    WHERE TABLE_SCHEMA NOT IN ('INFORMATION_SCHEMA', 'SPANNER_SYS')";

pub struct Shell {
    spanner: SpannerClient<Channel>,
    admin: Admin,
    format: Format,
    is_interactive: bool,
    session: Option<String>,
    transaction: Option<Open>,
    seqno: i64,
    has_new_names: bool,
}

struct Open {
    id: Vec<u8>,
    writes: bool,
    /// Dropping it stops the task.
    _keep_alive: JoinSet<()>,
}

/// What a statement gave, apart from the rows that were printed as they came.
#[derive(Default)]
struct Outcome {
    columns: Vec<struct_type::Field>,
    values: Vec<Value>,
    printer: Option<Printer>,
    stats: ResultSetStats,
}

/// Ends early, with CANCELLED, at Ctrl-C.
pub async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        _ = tokio::signal::ctrl_c() => Err(Status::cancelled("the statement was interrupted").into()),
    }
}

pub fn code_of<T>(outcome: &Result<T>) -> Option<Code> {
    outcome.as_ref().err()?.downcast_ref().map(Status::code)
}

fn count(number: usize, suffix: &str) -> String {
    format!("{number} {}{suffix}", if number == 1 { "row" } else { "rows" })
}

impl Shell {
    pub async fn open(
        channel: Channel,
        database: Option<&str>,
        format: Format,
        is_interactive: bool,
    ) -> Result<Self> {
        let (spanner, admin) = (SpannerClient::new(channel.clone()), Admin::new(channel));
        let mut shell = Self {
            spanner,
            admin,
            format,
            is_interactive,
            session: None,
            transaction: None,
            seqno: 0,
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
        let mark = if self.transaction.is_some() { "*" } else { "" };
        format!("{}{mark}> ", self.database().map_or("toji", names::id))
    }

    fn session(&self) -> Result<String> {
        self.session
            .clone()
            .context("no database is chosen: pass --database, or see SHOW DATABASES and USE")
    }

    fn database(&self) -> Result<&str> {
        self.session().map(|_| names::parent(self.session.as_deref().unwrap_or_default()))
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
        let session = Some(Session { multiplexed: true, ..Default::default() });
        let request = CreateSessionRequest { database: self.qualify(name), session };
        self.session = Some(self.spanner.create_session(request).await?.into_inner().name);
        self.has_new_names = true;
        Ok(())
    }

    /// The names to complete, if they may have changed.
    pub async fn new_names(&mut self) -> Option<BTreeSet<String>> {
        std::mem::take(&mut self.has_new_names).then_some(())?;
        let request = self.request(NAMES, None, QueryMode::Normal).ok()?;
        let values = self.execute(request, false).await.ok()?.values;
        Some(values.iter().filter_map(|value| output::text(value, &Type::default())).collect())
    }

    pub async fn run(&mut self, request: Request<'_>) -> Result<()> {
        let started = Instant::now();
        let summary = self.carry_out(request).await?;
        match (summary, self.is_interactive) {
            (Some(summary), true) => {
                println!("{summary} ({:.1} ms)\n", started.elapsed().as_secs_f64() * 1000.0)
            }
            (Some(summary), false) if self.format == Format::Table => {
                writeln!(stdout(), "{summary}")?
            }
            _ => {}
        }
        Ok(())
    }

    async fn carry_out(&mut self, request: Request<'_>) -> Result<Option<String>> {
        use Request::*;
        let stands_alone = matches!(
            request,
            Partitioned(_) | Ddl(_) | Begin { .. } | Use(_) | CreateDatabase(_) | DropDatabase(_)
        );
        if stands_alone && self.transaction.is_some() {
            bail!("this cannot be done inside a transaction: COMMIT or ROLLBACK first");
        }
        match request {
            Sql { text, writes, mode } => {
                let outcome = self.statement(text, writes, mode).await?;
                return self.show(outcome).map(Some);
            }
            Partitioned(text) => {
                let id = self.begin(Mode::PartitionedDml(Default::default())).await?;
                let request = self.request(text, Some(id), QueryMode::Normal)?;
                let outcome = self.execute(request, false).await?;
                return self.show(outcome).map(Some);
            }
            Describe(table) => {
                let mut request = self.request(COLUMNS, None, QueryMode::Normal)?;
                request.params.get_or_insert_default().fields.insert("name".into(), table.into());
                let outcome = self.execute(request, false).await?;
                anyhow::ensure!(
                    !outcome.values.is_empty(),
                    "there is no table or view named {table}"
                );
                return self.show(outcome).and(Ok(None));
            }
            ShowDatabases => {
                let databases = self.admin.databases(self.instance()).await?;
                let values = databases.iter().map(|name| names::id(name).into()).collect();
                let columns = vec![struct_type::Field { name: "Database".into(), r#type: None }];
                return self.show(Outcome { columns, values, ..Default::default() }).map(Some);
            }
            ShowSchema => {
                let statements = self.admin.schema(self.database()?).await?;
                statements.iter().try_for_each(|statement| writeln!(stdout(), "{statement};\n"))?;
                return Ok(None);
            }
            Help | Exit => return Ok(writeln!(stdout(), "{HELP}").map(|()| None)?),
            Ddl(text) => {
                self.has_new_names = true;
                self.admin.change_schema(self.database()?, text, self.is_interactive).await?;
            }
            Begin { read_only } => self.open_transaction(read_only).await?,
            Commit => {
                let open = self.transaction.take().context("there is no transaction to commit")?;
                if open.writes {
                    self.commit(open.id).await?;
                }
            }
            Rollback => anyhow::ensure!(
                self.abandon_transaction().await,
                "there is no transaction to roll back"
            ),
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
                self.session.take_if(|session| names::parent(session) == name);
            }
        }
        Ok(Some("OK".into()))
    }

    async fn statement(&mut self, text: &str, writes: bool, mode: QueryMode) -> Result<Outcome> {
        if writes && self.transaction.is_none() {
            return self.statement_alone(text, mode).await;
        }
        let id = self.transaction.as_ref().map(|open| open.id.clone());
        let request = self.request(text, id, mode)?;
        let outcome = self.execute(request, mode == QueryMode::Normal).await;
        // Whether interrupted DML took effect is not known, so its transaction cannot go on.
        let is_spoilt = match code_of(&outcome) {
            Some(Code::Cancelled | Code::Unavailable | Code::Unknown) => writes,
            code => code == Some(Code::Aborted),
        };
        match is_spoilt && self.abandon_transaction().await {
            true => outcome.context("the transaction was rolled back"),
            false => outcome,
        }
    }

    /// Its rows are held back until it has committed, since an aborted attempt is run again.
    async fn statement_alone(&mut self, text: &str, mode: QueryMode) -> Result<Outcome> {
        let mut previous = Vec::new();
        for attempt in 1.. {
            let options = transaction_options::ReadWrite {
                multiplexed_session_previous_transaction_id: previous,
                ..Default::default()
            };
            let id = self.begin(Mode::ReadWrite(options)).await?;
            let request = self.request(text, Some(id.clone()), mode)?;
            let outcome = match self.execute(request, false).await {
                Ok(outcome) => self.commit(id.clone()).await.map(|()| outcome),
                Err(error) => self.rollback(id.clone()).await.and(Err(error)),
            };
            if code_of(&outcome) != Some(Code::Aborted) || attempt == MAX_ATTEMPTS {
                return outcome;
            }
            previous = id;
        }
        unreachable!("the last attempt returns")
    }

    fn request(
        &mut self,
        sql: &str,
        transaction: Option<Vec<u8>>,
        mode: QueryMode,
    ) -> Result<ExecuteSqlRequest> {
        self.seqno += 1;
        Ok(ExecuteSqlRequest {
            session: self.session()?,
            transaction: Some(TransactionSelector { selector: transaction.map(Selector::Id) }),
            sql: sql.into(),
            seqno: self.seqno,
            query_mode: mode.into(),
            ..Default::default()
        })
    }

    async fn execute(
        &mut self,
        request: ExecuteSqlRequest,
        prints_at_once: bool,
    ) -> Result<Outcome> {
        interruptible(async {
            let mut stream = self.spanner.execute_streaming_sql(request).await?.into_inner();
            let (mut outcome, mut chunks) = (Outcome::default(), Chunks::default());
            while let Some(part) = stream.message().await? {
                outcome.columns.extend(
                    part.metadata.into_iter().filter_map(|m| m.row_type).flat_map(|row| row.fields),
                );
                outcome.stats = part.stats.unwrap_or_default();
                chunks.join(part.values, part.chunked_value, &mut outcome.values)?;
                if prints_at_once {
                    outcome.print(self.format)?;
                }
            }
            Ok(outcome)
        })
        .await
    }

    /// Prints what remains, and sums up.
    fn show(&self, mut outcome: Outcome) -> Result<String> {
        let rows = match &outcome.stats.query_plan {
            Some(plan) => {
                write!(stdout(), "{}", super::plan::tree(plan))?;
                if outcome.stats.query_stats.is_none() {
                    return Ok("Not run".into());
                }
                outcome.values.len() / outcome.columns.len().max(1)
            }
            None => {
                outcome.print(self.format)?;
                outcome.printer.map_or(Ok(0), Printer::finish)?
            }
        };
        Ok(match outcome.stats.row_count {
            Some(RowCount::RowCountExact(changed)) => count(changed as usize, " changed"),
            Some(RowCount::RowCountLowerBound(changed)) => {
                count(changed as usize, " or more changed")
            }
            None => count(rows, ""),
        })
    }

    async fn begin(&mut self, mode: Mode) -> Result<Vec<u8>> {
        let options = Some(TransactionOptions { mode: Some(mode), ..Default::default() });
        let request =
            BeginTransactionRequest { session: self.session()?, options, ..Default::default() };
        Ok(self.spanner.begin_transaction(request).await?.into_inner().id)
    }

    async fn open_transaction(&mut self, read_only: bool) -> Result<()> {
        let mode = if read_only {
            Mode::ReadOnly(Default::default())
        } else {
            Mode::ReadWrite(Default::default())
        };
        let (id, mut keep_alive) = (self.begin(mode).await?, JoinSet::new());
        let (request, mut spanner) =
            (self.request("SELECT 1", Some(id.clone()), QueryMode::Normal)?, self.spanner.clone());
        keep_alive.spawn(async move {
            loop {
                tokio::time::sleep(KEEP_ALIVE_EVERY).await;
                spanner.execute_sql(request.clone()).await.ok();
            }
        });
        self.transaction = Some(Open { id, writes: !read_only, _keep_alive: keep_alive });
        Ok(())
    }

    async fn commit(&mut self, id: Vec<u8>) -> Result<()> {
        let transaction = Some(commit_request::Transaction::TransactionId(id));
        let request = CommitRequest { session: self.session()?, transaction, ..Default::default() };
        let outcome =
            interruptible(async { Ok(self.spanner.commit(request).await.map(drop)?) }).await;
        match code_of(&outcome) {
            Some(Code::Cancelled | Code::Unavailable | Code::Unknown) => {
                outcome.context("it may or may not have committed")
            }
            _ => outcome,
        }
    }

    /// If the server does not hear of it, the transaction ends there by being idle.
    async fn rollback(&mut self, transaction_id: Vec<u8>) -> Result<()> {
        let request = RollbackRequest { session: self.session()?, transaction_id };
        self.spanner.rollback(request).await.ok();
        Ok(())
    }

    /// Tells whether there was one.
    pub async fn abandon_transaction(&mut self) -> bool {
        let Some(open) = self.transaction.take() else { return false };
        !open.writes || self.rollback(open.id).await.is_ok()
    }
}

impl Outcome {
    /// Prints the whole rows among the values so far.
    fn print(&mut self, format: Format) -> Result<()> {
        let width = self.columns.len();
        if width == 0 {
            return Ok(());
        }
        let printer = match &mut self.printer {
            Some(printer) => printer,
            none => none.insert(Printer::new(format, self.columns.clone())?),
        };
        self.values.chunks_exact(width).try_for_each(|row| printer.row(row))?;
        self.values.drain(..self.values.len() / width * width);
        Ok(())
    }
}
