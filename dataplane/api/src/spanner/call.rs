//! What every read and statement begins with: a session, a transaction and empty results.

use std::sync::Arc;

use prost::Message;
use toji_database::{Database, Error, Result, Statement, limits};
use toji_proto::google::spanner::v1::*;
use toji_schema::Tag;

use super::results::Results;
use super::selector::Selected;
use super::sessions::SessionName;
use super::tokens::{ResumeToken, Token};
use crate::Services;

/// A request that runs in a transaction.
pub(super) trait InTransaction: Message {
    /// Its session, its selector and its resume token.
    fn parts(&self) -> (&str, &Option<TransactionSelector>, &[u8]);
    fn options(&self) -> Option<&RequestOptions>;
}

impl InTransaction for ReadRequest {
    fn parts(&self) -> (&str, &Option<TransactionSelector>, &[u8]) {
        (&self.session, &self.transaction, &self.resume_token)
    }

    fn options(&self) -> Option<&RequestOptions> {
        self.request_options.as_ref()
    }
}

impl InTransaction for ExecuteSqlRequest {
    fn parts(&self) -> (&str, &Option<TransactionSelector>, &[u8]) {
        (&self.session, &self.transaction, &self.resume_token)
    }

    fn options(&self) -> Option<&RequestOptions> {
        self.request_options.as_ref()
    }
}

impl InTransaction for ExecuteBatchDmlRequest {
    fn parts(&self) -> (&str, &Option<TransactionSelector>, &[u8]) {
        (&self.session, &self.transaction, &[])
    }

    fn options(&self) -> Option<&RequestOptions> {
        self.request_options.as_ref()
    }
}

pub(super) fn transaction_tag(options: Option<&RequestOptions>) -> &str {
    options.map_or("", |options| &options.transaction_tag)
}

/// One call's transaction, and the results that it is filling.
pub(super) struct Call<'a> {
    services: &'a Services,
    pub session: SessionName<'a>,
    pub selected: Selected,
    pub resume: Option<ResumeToken>,
    pub results: Results,
    /// Whether the call began a transaction, and has not yet given its answer.
    owes_id: bool,
}

impl<'a> Call<'a> {
    pub async fn begin(
        services: &'a Services,
        request: &'a impl InTransaction,
        mut results: Results,
    ) -> Result<Self> {
        limits::REQUEST_BYTES.check(request.encoded_len())?;
        let (session, selector, resume_token) = request.parts();
        let session = services.session(session).await?;
        let resume = ResumeToken::decode_if_given(resume_token)?;
        let (selected, described) = services.select(session, selector, resume).await?;
        let owes_id = described.is_some();
        results.metadata().transaction = described;
        if let Selected::ReadWrite(open) = &selected {
            open.transaction.set_tag(transaction_tag(request.options()));
            results.message.precommit_token = open.precommit_token(session);
        }
        Ok(Self { services, session, selected, resume, results, owes_id })
    }

    /// The last message of one result. Another may follow it in the same answer.
    pub fn take_result(&mut self) -> Result<PartialResultSet> {
        std::mem::replace(&mut self.results, Results::whole()).finish()
    }

    /// The last message of the answer.
    pub fn finish(mut self) -> Result<PartialResultSet> {
        self.take_result().inspect(|_| self.owes_id = false)
    }

    /// The schema that the call runs under, and what `resolve` makes of it.
    pub async fn resolve<T>(
        &self,
        resolve: impl Fn(&Database) -> Result<T>,
    ) -> Result<(Arc<Database>, T)> {
        match &self.selected {
            Selected::Snapshot(snapshot) => {
                Ok((snapshot.database.clone(), resolve(&snapshot.database)?))
            }
            Selected::ReadWrite(open) => open.transaction.resolve(resolve).await,
            Selected::PartitionedDml => {
                Err(Error::invalid("A partitioned DML transaction can run only DML"))
            }
        }
    }

    pub fn check_options(
        &self,
        directed: bool,
        data_boost: bool,
        is_partition: bool,
    ) -> Result<()> {
        let is_snapshot = matches!(self.selected, Selected::Snapshot(_));
        Err(Error::invalid(match () {
            _ if directed && !is_snapshot => {
                "Directed reads can be made only in a read-only transaction"
            }
            _ if is_partition && !is_snapshot => {
                "A partition can be read only in a read-only transaction"
            }
            _ if data_boost && !is_partition => "data_boost_enabled needs a partition_token",
            _ => return Ok(()),
        }))
    }
}

/// If a call fails or is cancelled before the client learns the id of the transaction that it
/// began, nobody could ever end that transaction, so it ends here.
impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let (true, Selected::ReadWrite(open)) = (self.owes_id, &self.selected)
            && !self.results.has_sent
        {
            self.services.transactions.abandon(open.transaction.id());
        }
    }
}

/// The statement of a call, set up to give the same rows again if the call resumes a stream.
pub(super) fn statement<'a>(
    services: &'a Services,
    selected: &'a Selected,
    resume: Option<ResumeToken>,
    (database, tables): (Arc<Database>, &[Tag]),
) -> Result<(Statement<'a>, ResumeToken)> {
    let mut statement = match selected {
        Selected::Snapshot(snapshot) => snapshot.statement(&services.databases),
        Selected::ReadWrite(open) => {
            if open.replay.try_lock().is_ok_and(|replay| replay.is_closed) {
                return Err(super::dml::closed());
            }
            let mut statement = open.transaction.statement(database, tables)?;
            statement.now = resume.map_or(statement.now, |token| token.timestamp);
            statement
        }
        Selected::PartitionedDml => unreachable!("nothing resolves in such a transaction"),
    };
    let from = resume.unwrap_or(ResumeToken {
        timestamp: statement.now,
        seed: statement.seed,
        ..Default::default()
    });
    if from.timestamp != statement.now {
        return Err(Error::invalid("The resume token belongs to another transaction"));
    }
    statement.seed = from.seed;
    Ok((statement, from))
}
