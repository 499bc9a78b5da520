//! A database at the other end of the API.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use toji_client::{Channel, Connection, Credentials, finish, full_name};
use toji_proto::google::spanner::admin::database::v1::database_admin_client::DatabaseAdminClient;
use toji_proto::google::spanner::admin::database::v1::*;
use tonic::{Code, Request, Response, Status};

use crate::definition::Definition;
use crate::loader::Window;
use crate::wait;

/// Which server to call.
#[derive(clap::Args)]
pub struct Server {
    /// Where the API listens.
    #[arg(long, value_name = "HOST:PORT", env = "SPANNER_EMULATOR_HOST")]
    #[arg(default_value = "127.0.0.1:9010")]
    pub endpoint: String,
    #[command(flatten)]
    pub credentials: Credentials,
}

/// It need not exist yet.
#[derive(Clone)]
pub struct Database {
    pub(crate) connection: Arc<Connection>,
    pub(crate) window: Arc<Window>,
    pub name: String,
}

impl Server {
    /// With no name, the default instance's only database.
    pub fn database(&self, name: Option<&str>) -> Result<Database> {
        let name = full_name(name.unwrap_or_default());
        let connection = Arc::new(wait(Connection::open(&self.endpoint, &self.credentials))?);
        let mut database = Database { connection, window: Arc::default(), name };
        if let (parent, "") = database.parent_and_id()? {
            let request = ListDatabasesRequest { parent: parent.into(), ..Default::default() };
            let list = database.call(request, |channel, request| async {
                DatabaseAdminClient::new(channel).list_databases(request).await
            });
            match &list.map_err(plain)?.databases[..] {
                [only] => database.name.clone_from(&only.name),
                _ => bail!("say which database, with --database NAME"),
            }
        }
        Ok(database)
    }
}

pub(crate) fn plain(status: Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}

impl Database {
    pub fn parent_and_id(&self) -> Result<(&str, &str)> {
        let parts = self.name.split_once("/databases/");
        parts.context("a database is NAME or projects/P/instances/I/databases/NAME")
    }

    /// Sends a message until it is answered.
    pub(crate) fn call<M: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<T, Status> {
        wait(self.connection.call(message, send)).map(Response::into_inner)
    }

    pub(crate) fn ddl(&self) -> Result<GetDatabaseDdlResponse, Status> {
        self.call(GetDatabaseDdlRequest { database: self.name.clone() }, |channel, request| async {
            let mut client =
                DatabaseAdminClient::new(channel).max_decoding_message_size(usize::MAX);
            client.get_database_ddl(request).await
        })
    }

    pub(crate) fn definition(&self) -> Result<Definition> {
        let ddl = self.ddl().map_err(plain)?;
        Definition::new(&ddl.statements, ddl.proto_descriptors)
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        match self.ddl() {
            Err(status) if status.code() == Code::NotFound => Ok(false),
            answer => answer.map(|_| true).map_err(plain),
        }
    }

    pub(crate) fn create(&self, statements: Vec<String>, descriptors: &[u8]) -> Result<()> {
        let (parent, id) = self.parent_and_id()?;
        let request = CreateDatabaseRequest {
            parent: parent.into(),
            create_statement: format!("CREATE DATABASE `{id}`"),
            extra_statements: statements,
            proto_descriptors: descriptors.into(),
            ..Default::default()
        };
        let operation = self.call(request, |channel, request| async {
            DatabaseAdminClient::new(channel).create_database(request).await
        });
        wait(finish(&self.connection, operation.map_err(plain)?))
    }

    pub(crate) fn alter(&self, statements: Vec<String>, descriptors: &[u8]) -> Result<()> {
        let (database, proto_descriptors) = (self.name.clone(), descriptors.into());
        let request = UpdateDatabaseDdlRequest {
            database,
            statements,
            proto_descriptors,
            ..Default::default()
        };
        let operation = self.call(request, |channel, request| async {
            DatabaseAdminClient::new(channel).update_database_ddl(request).await
        });
        wait(finish(&self.connection, operation.map_err(plain)?))
    }

    pub fn drop_database(&self) -> Result<()> {
        let request = DropDatabaseRequest { database: self.name.clone() };
        let dropped = self.call(request, |channel, request| async {
            DatabaseAdminClient::new(channel).drop_database(request).await
        });
        dropped.map_err(plain)
    }
}
