//! The workloads' SQL, put into PostgreSQL's words and sent as prepared statements in a pipeline.

use std::collections::HashMap;

use anyhow::{Context, Result};
use futures::future::{join, join_all};
use toji::workload::session::{Cell, Found, Rows, Session, Statement};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row};

const WORDS: [(&str, &str); 4] =
    [("@p", "$"), ("INT64", "bigint"), ("STRING(MAX)", "text"), ("THEN RETURN", "RETURNING")];

fn translate(sql: &str) -> String {
    WORDS.iter().fold(sql.to_owned(), |sql, (ours, theirs)| sql.replace(ours, theirs))
}

/// Makes the tables and indexes that are missing.
pub async fn create(client: &Client, schema: &str) -> Result<()> {
    for statement in schema.split(';').map(translate) {
        let statement = statement.split(", INTERLEAVE").next().unwrap_or_default();
        let statement = match statement.rsplit_once("PRIMARY KEY") {
            Some((columns, key)) => {
                let columns =
                    columns.trim_end().strip_suffix(')').context("a table is unclosed")?;
                format!("{columns}, PRIMARY KEY {key})").replace("TABLE", "TABLE IF NOT EXISTS")
            }
            None => statement.replace("INDEX", "INDEX IF NOT EXISTS"),
        };
        client.batch_execute(&statement).await?;
    }
    Ok(())
}

pub struct Postgres {
    client: Client,
    prepared: HashMap<String, tokio_postgres::Statement>,
    /// Goes out with the transaction's first statements.
    begin: Option<&'static str>,
}

fn as_abort(error: Error) -> anyhow::Error {
    let aborts = [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED];
    match error.code().is_some_and(|code| aborts.contains(code)) {
        true => tonic::Status::aborted(error.to_string()).into(),
        false => error.into(),
    }
}

fn parameters(cells: &[Cell]) -> Vec<&(dyn ToSql + Sync)> {
    fn parameter(cell: &Cell) -> &(dyn ToSql + Sync) {
        match cell {
            Cell::Int(value) => value,
            Cell::Text(value) => value,
        }
    }
    cells.iter().map(parameter).collect()
}

fn found(rows: Vec<Row>) -> Result<Found> {
    let text = |row: &Row, at: usize| match *row.columns()[at].type_() {
        Type::INT8 => row.try_get(at).map(|value: i64| value.to_string()),
        _ => row.try_get(at),
    };
    let values = rows.iter().flat_map(|row| (0..row.len()).map(move |at| text(row, at)));
    Ok(Found(values.collect::<Result<_, _>>()?))
}

impl Postgres {
    pub fn new(client: Client) -> Self {
        Self { client, prepared: HashMap::new(), begin: None }
    }

    async fn prepare(&mut self, all: &[Statement]) -> Result<()> {
        for Statement { sql, parameters } in all {
            if !self.prepared.contains_key(&**sql) {
                let ty =
                    |cell: &Cell| if let Cell::Int(_) = cell { Type::INT8 } else { Type::TEXT };
                let types: Vec<_> = parameters.iter().map(ty).collect();
                let prepared = self.client.prepare_typed(&translate(sql), &types).await?;
                self.prepared.insert(sql.to_string(), prepared);
            }
        }
        Ok(())
    }

    /// The first error is the cause of those after it.
    async fn send<T>(
        &self,
        begin: Option<&str>,
        calls: Vec<impl Future<Output = Result<T, Error>>>,
    ) -> Result<Vec<T>> {
        let begin = async {
            match begin {
                Some(begin) => self.client.batch_execute(begin).await,
                None => Ok(()),
            }
        };
        let (begun, results) = join(begin, join_all(calls)).await;
        begun.and_then(|()| results.into_iter().collect()).map_err(as_abort)
    }
}

impl Session for Postgres {
    fn begin(&mut self, is_read_only: bool) {
        self.begin = Some(match is_read_only {
            true => "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY",
            false => "BEGIN ISOLATION LEVEL SERIALIZABLE",
        });
    }

    async fn query(&mut self, all: Vec<Statement>) -> Result<Vec<Found>> {
        self.prepare(&all).await?;
        let (begin, this, mut calls) = (self.begin.take(), &*self, Vec::new());
        for own in &all {
            let (statement, parameters) = (&this.prepared[&*own.sql], parameters(&own.parameters));
            calls.push(async move { this.client.query(statement, &parameters).await });
        }
        this.send(begin, calls).await?.into_iter().map(found).collect()
    }

    async fn change(&mut self, all: Vec<Statement>) -> Result<Vec<u64>> {
        self.prepare(&all).await?;
        let (begin, this, mut calls) = (self.begin.take(), &*self, Vec::new());
        for own in &all {
            let (statement, parameters) = (&this.prepared[&*own.sql], parameters(&own.parameters));
            calls.push(async move { this.client.execute(statement, &parameters).await });
        }
        this.send(begin, calls).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.client.batch_execute("COMMIT").await.map_err(as_abort)
    }

    async fn roll_back(&mut self) -> Result<()> {
        Ok(self.client.batch_execute("ROLLBACK").await?)
    }

    async fn load(&mut self, Rows { table, columns, values }: Rows) -> Result<()> {
        let numbers: Vec<_> = (1..=columns.len() * values.len()).map(|n| format!("${n}")).collect();
        let rows: Vec<_> = numbers.chunks(columns.len()).map(|row| row.join(", ")).collect();
        let sql = format!("INSERT INTO {table} VALUES ({})", rows.join("), ("));
        self.client.execute(&sql, &parameters(&values.concat())).await?;
        Ok(())
    }
}
