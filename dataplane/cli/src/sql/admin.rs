//! Databases and their schemas.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use anyhow::Result;
use toji_proto::google::longrunning::operations_client::OperationsClient;
use toji_proto::google::longrunning::{
    CancelOperationRequest, Operation, WaitOperationRequest, operation,
};
use toji_proto::google::spanner::admin::database::v1::database_admin_client::DatabaseAdminClient;
use toji_proto::google::spanner::admin::database::v1::*;
use tonic::{Code, Status};

use super::interrupt::{code_of, interruptible};
use crate::client::Channel;

const REPORT_EVERY: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Admin(Channel);

impl Admin {
    pub fn new(channel: Channel) -> Self {
        Self(channel)
    }

    fn client(&self) -> DatabaseAdminClient<Channel> {
        DatabaseAdminClient::new(self.0.clone()).max_decoding_message_size(usize::MAX)
    }

    pub async fn databases(&self, instance: &str) -> Result<Vec<String>> {
        let mut request = ListDatabasesRequest { parent: instance.into(), ..Default::default() };
        let mut names = Vec::new();
        loop {
            let page =
                interruptible(self.client().list_databases(request.clone())).await?.into_inner();
            names.extend(page.databases.into_iter().map(|database| database.name));
            if page.next_page_token.is_empty() {
                return Ok(names);
            }
            request.page_token = page.next_page_token;
        }
    }

    pub async fn schema(&self, database: &str) -> Result<Vec<String>> {
        let request = GetDatabaseDdlRequest { database: database.into() };
        Ok(interruptible(self.client().get_database_ddl(request)).await?.into_inner().statements)
    }

    /// Gives its full name.
    pub async fn create_database(&self, instance: &str, statement: &str) -> Result<String> {
        let request = CreateDatabaseRequest {
            parent: instance.into(),
            create_statement: statement.into(),
            ..Default::default()
        };
        let operation = self.client().create_database(request).await?.into_inner();
        self.finish(operation.clone(), false).await?;
        Ok(toji_database::names::parent(&operation.name).into())
    }

    pub async fn drop_database(&self, name: &str) -> Result<()> {
        // The API says nothing of a name that is mistyped.
        self.client().get_database(GetDatabaseRequest { name: name.into() }).await?;
        Ok(self
            .client()
            .drop_database(DropDatabaseRequest { database: name.into() })
            .await
            .map(drop)?)
    }

    /// Ctrl-C cancels the change, and not only the wait for it.
    pub async fn change_schema(&self, database: &str, statement: &str) -> Result<()> {
        let shows_progress = stderr().is_terminal();
        let request = UpdateDatabaseDdlRequest {
            database: database.into(),
            statements: vec![statement.into()],
            ..Default::default()
        };
        let operation = self.client().update_database_ddl(request).await?.into_inner();
        let mut outcome = interruptible(self.finish(operation.clone(), shows_progress)).await;
        if code_of(&outcome) == Some(Code::Cancelled) {
            let request = CancelOperationRequest { name: operation.name.clone() };
            OperationsClient::new(self.0.clone()).cancel_operation(request).await?;
            outcome = self.finish(operation.clone(), false).await;
        }
        if shows_progress && !operation.done {
            eprint!("{CLEAR_LINE}");
        }
        outcome
    }

    async fn finish(&self, mut operation: Operation, shows_progress: bool) -> Result<()> {
        let started = Instant::now();
        while !operation.done {
            let metadata =
                operation.metadata.and_then(|any| any.to_msg::<UpdateDatabaseDdlMetadata>().ok());
            if let Some(progress) =
                metadata.and_then(|mut metadata| metadata.progress.pop()).filter(|_| shows_progress)
            {
                let (percent, seconds) = (progress.progress_percent, started.elapsed().as_secs());
                let bar = "█".repeat(percent.clamp(0, 100) as usize / 5);
                eprint!("{CLEAR_LINE}{bar:░<20} {percent}% after {seconds} s; Ctrl-C cancels");
            }
            let request = WaitOperationRequest {
                name: operation.name,
                timeout: REPORT_EVERY.try_into().ok(),
            };
            operation =
                OperationsClient::new(self.0.clone()).wait_operation(request).await?.into_inner();
        }
        match operation.result {
            Some(operation::Result::Error(error)) => {
                Err(Status::new(error.code.into(), error.message).into())
            }
            _ => Ok(()),
        }
    }
}
