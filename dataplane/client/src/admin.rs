//! Makes a database and its tables.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use toji_proto::google::{
    longrunning::{GetOperationRequest, Operation, operation, operations_client::OperationsClient},
    spanner::admin::database::v1::{
        CreateDatabaseRequest, GetDatabaseDdlRequest, UpdateDatabaseDdlRequest,
        database_admin_client::DatabaseAdminClient,
    },
};
use tonic::Code;

use super::Connection;

/// A bare name is a database of the default instance.
pub fn full_name(database: &str) -> String {
    if database.contains('/') {
        database.to_owned()
    } else {
        format!("projects/default/instances/default/databases/{database}")
    }
}

/// Applies `schema` unless the database has its first table already.
pub async fn ensure_schema(connection: &Connection, database: &str, schema: &str) -> Result<()> {
    let (parent, id) = database
        .split_once("/databases/")
        .context("a database is NAME or projects/P/instances/I/databases/NAME")?;
    let statements: Vec<String> =
        schema.split(';').map(str::trim).filter(|s| !s.is_empty()).map(String::from).collect();

    let request = GetDatabaseDdlRequest { database: database.to_owned() };
    let present = connection.call(request, |channel, request| async {
        DatabaseAdminClient::new(channel).get_database_ddl(request).await
    });
    let operation = match present.await {
        Ok(present) => {
            let wanted = statements.first().map(|statement| heading(statement));
            if present.get_ref().statements.iter().any(|other| Some(heading(other)) == wanted) {
                return Ok(());
            }
            let database = database.to_owned();
            let request = UpdateDatabaseDdlRequest { database, statements, ..Default::default() };
            let call = connection.call(request, |channel, request| async {
                DatabaseAdminClient::new(channel).update_database_ddl(request).await
            });
            call.await?
        }
        Err(status) if status.code() == Code::NotFound => {
            let request = CreateDatabaseRequest {
                parent: parent.to_owned(),
                create_statement: format!("CREATE DATABASE `{id}`"),
                extra_statements: statements,
                ..Default::default()
            };
            let call = connection.call(request, |channel, request| async {
                DatabaseAdminClient::new(channel).create_database(request).await
            });
            call.await?
        }
        Err(status) => return Err(status.into()),
    };
    finish(connection, operation.into_inner()).await
}

/// `CREATE TABLE Name`, without the columns.
fn heading(statement: &str) -> &str {
    statement.split_once('(').map_or(statement, |(heading, _)| heading).trim()
}

/// Waits for an operation, and fails if it did.
pub async fn finish(connection: &Connection, mut operation: Operation) -> Result<()> {
    while !operation.done {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let request = GetOperationRequest { name: operation.name };
        let call = connection.call(request, |channel, request| async {
            OperationsClient::new(channel).get_operation(request).await
        });
        operation = call.await?.into_inner();
    }
    match operation.result {
        Some(operation::Result::Error(status)) => bail!("{}", status.message),
        _ => Ok(()),
    }
}
