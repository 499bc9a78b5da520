//! Transactions in SQL, on any store that has a [`Session`], so that two can run one workload.
//!
//! Statements are GoogleSQL with the parameters `@p1`, `@p2` and so on. Every value is an integer
//! or a string: money is in cents, and time in microseconds.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use toji_proto::google::spanner::v1::{ExecuteSqlRequest, Mutation, mutation};
use tonic::Status;

use crate::client::{self, Client, Retries, Transaction};

#[derive(Clone)]
pub enum Cell {
    Int(i64),
    Text(String),
}

impl From<i64> for Cell {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<String> for Cell {
    fn from(value: String) -> Self {
        Self::Text(value)
    }
}

impl From<Cell> for String {
    fn from(cell: Cell) -> Self {
        match cell {
            Cell::Int(value) => value.to_string(),
            Cell::Text(value) => value,
        }
    }
}

/// Cells, from integers and strings.
macro_rules! cells {
    ($($value:expr),* $(,)?) => { vec![$($crate::workload::session::Cell::from($value)),*] };
}
pub(super) use cells;

pub struct Statement {
    pub sql: Cow<'static, str>,
    pub parameters: Vec<Cell>,
}

pub(super) fn sql(sql: impl Into<Cow<'static, str>>, parameters: Vec<Cell>) -> Statement {
    Statement { sql: sql.into(), parameters }
}

/// A result's values as text, row after row.
pub struct Found(pub Vec<String>);

impl Found {
    /// Of a result that must have exactly so many.
    pub(super) fn numbers<const N: usize>(&self) -> Result<[i64; N]> {
        let numbers = self.0.iter().map(|text| text.parse()).collect::<Result<Vec<_>, _>>()?;
        numbers.try_into().ok().with_context(|| format!("expected {N} values, got {:?}", self.0))
    }
}

/// One worker's connection. Statements that are given together take one round trip. An error
/// that calls for another attempt is a [`Status`] with the code ABORTED.
pub trait Session: Send + 'static {
    /// Begins a serializable transaction, with the next statement.
    fn begin(&mut self, is_read_only: bool);
    /// DML that returns rows must come alone.
    fn query(&mut self, all: Vec<Statement>) -> impl Future<Output = Result<Vec<Found>>> + Send;
    /// Returns how many rows each changed.
    fn change(&mut self, all: Vec<Statement>) -> impl Future<Output = Result<Vec<u64>>> + Send;
    fn commit(&mut self) -> impl Future<Output = Result<()>> + Send;
    fn roll_back(&mut self) -> impl Future<Output = Result<()>> + Send;
    /// Inserts whole rows, in a transaction of their own.
    fn load(&mut self, rows: Rows) -> impl Future<Output = Result<()>> + Send;
}

pub struct Rows {
    pub table: &'static str,
    pub columns: Vec<&'static str>,
    pub values: Vec<Vec<Cell>>,
}

/// What a transaction does between its beginning and its end.
pub(super) trait Work: Sync {
    const IS_READ_ONLY: bool = false;
    type Output: Send;

    /// With `None`, it is rolled back.
    fn run(
        &self,
        session: &mut impl Session,
    ) -> impl Future<Output = Result<Option<Self::Output>>> + Send;
}

/// Runs a transaction, and again for as long as it is aborted.
pub(super) async fn transact<W: Work>(
    session: &mut impl Session,
    work: &W,
) -> Result<Option<W::Output>> {
    let mut retries = Retries::default();
    loop {
        session.begin(W::IS_READ_ONLY);
        let outcome = match work.run(session).await {
            Ok(Some(output)) => session.commit().await.map(|()| Some(output)),
            Ok(None) => session.roll_back().await.map(|()| None),
            Err(error) => session.roll_back().await.and(Err(error)),
        };
        match outcome {
            Err(error) => retries.wait_if_aborted(error.downcast::<Status>()?).await?,
            done => return done,
        }
    }
}

pub(super) async fn one(session: &mut impl Session, statement: Statement) -> Result<Found> {
    session.query(vec![statement]).await?.pop().context("a statement has no result")
}

/// Each statement must change one row.
pub(super) async fn change_rows(session: &mut impl Session, all: Vec<Statement>) -> Result<()> {
    let counts = session.change(all).await?;
    ensure!(counts.iter().all(|count| *count == 1), "statements changed {counts:?} rows");
    Ok(())
}

/// The one number that each query gives, all at one timestamp.
pub(super) async fn totals<const N: usize>(
    session: &mut impl Session,
    queries: [String; N],
) -> Result<[i64; N]> {
    let mut totals = [0; N];
    session.begin(true);
    for (total, query) in totals.iter_mut().zip(queries) {
        [*total] = one(session, sql(query, Vec::new())).await?.numbers()?;
    }
    session.commit().await.and(Ok(totals))
}

/// A query for how many values of `key` have sums that do not cancel out. Each of `terms` is an
/// expression and its FROM clause.
pub(super) fn imbalances(key: &str, terms: &[&str]) -> String {
    let term = |term: &&str| format!("SELECT {key}, {}", term.replacen(" FROM", " AS v FROM", 1));
    let terms = terms.iter().map(term).collect::<Vec<_>>().join(" UNION ALL ");
    format!(
        "SELECT COUNT(*) FROM (SELECT 1 AS n FROM ({terms}) t GROUP BY {key} HAVING SUM(v) <> 0) u"
    )
}

/// Inserts rows that have all the columns of their table in `schema`, in its order.
pub(super) async fn fill(
    session: &mut impl Session,
    (schema, table): (&'static str, &'static str),
    mut rows: impl Iterator<Item = Vec<Cell>> + Send,
) -> Result<()> {
    let (_, rest) = schema.split_once(&format!("TABLE {table} (")).context("no such table")?;
    let declared = rest.split("PRIMARY KEY").next().unwrap_or_default().split(',');
    let columns: Vec<_> = declared.filter_map(|column| column.split_whitespace().next()).collect();
    loop {
        let values: Vec<_> = rows.by_ref().take(1000).collect();
        if values.is_empty() {
            return Ok(());
        }
        session.load(Rows { table, columns: columns.clone(), values }).await?;
    }
}

pub(super) struct Toji {
    client: Client,
    transaction: Transaction,
}

impl Toji {
    pub fn for_workers(clients: &[Client], options: &super::driver::Options) -> Vec<Self> {
        let session = |client: &Client| Self {
            client: client.clone(),
            transaction: client.begin(true, None),
        };
        clients.iter().cycle().take(options.concurrency.into()).map(session).collect()
    }
}

fn request(Statement { sql, parameters }: Statement) -> ExecuteSqlRequest {
    let named = (1..).zip(parameters).map(|(number, cell)| match cell {
        Cell::Int(value) => (format!("p{number}"), client::int(value)),
        Cell::Text(value) => (format!("p{number}"), client::text(value)),
    });
    client::with_parameters(&sql, named)
}

impl Session for Toji {
    fn begin(&mut self, is_read_only: bool) {
        self.transaction = self.client.begin(is_read_only, Some(&self.transaction));
    }

    async fn query(&mut self, all: Vec<Statement>) -> Result<Vec<Found>> {
        let (mut requests, mut results) = (all.into_iter().map(request), Vec::new());
        // The others need the id that the first is given.
        if !self.transaction.has_begun()
            && let Some(first) = requests.next()
        {
            results.push(self.transaction.query(first).await?);
        }
        results.extend(try_join_all(requests.map(|own| self.transaction.query(own))).await?);
        results.into_iter().map(|rows| rows.into_strings().map(Found)).collect()
    }

    async fn change(&mut self, all: Vec<Statement>) -> Result<Vec<u64>> {
        Ok(self.transaction.change(all.into_iter().map(request)).await?)
    }

    async fn commit(&mut self) -> Result<()> {
        Ok(self.transaction.commit(Vec::new()).await?)
    }

    async fn roll_back(&mut self) -> Result<()> {
        Ok(self.transaction.roll_back().await?)
    }

    async fn load(&mut self, Rows { table, columns, values }: Rows) -> Result<()> {
        let list = |row: Vec<Cell>| prost_types::ListValue {
            values: row.into_iter().map(|cell| String::from(cell).into()).collect(),
        };
        let write = mutation::Write {
            table: table.into(),
            columns: columns.into_iter().map(String::from).collect(),
            values: values.into_iter().map(list).collect(),
        };
        let insert = Mutation { operation: Some(mutation::Operation::Insert(write)) };
        Ok(self.client.write(vec![insert]).await?)
    }
}
