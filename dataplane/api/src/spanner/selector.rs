//! From a call's `TransactionSelector` to the transaction that it runs in.

use std::sync::Arc;

use toji_database::{Bound, Error, Isolation, Result, Snapshot};
use toji_encoding::Timestamp;
use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound;
use toji_proto::google::spanner::v1::transaction_options::read_write::ReadLockMode;
use toji_proto::google::spanner::v1::transaction_options::{
    IsolationLevel, Mode, ReadOnly, ReadWrite,
};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::{
    BeginTransactionRequest, Transaction, TransactionOptions, TransactionSelector,
};

use super::call::transaction_tag;
use super::open::{Open, forgotten};
use super::sessions::SessionName;
use super::tokens::{ResumeToken, Token, TransactionId};
use crate::{Services, time};

pub enum Selected {
    Snapshot(Snapshot),
    ReadWrite(Arc<Open>),
    PartitionedDml,
}

/// A transaction, and what the client is to be told of it.
pub type Selection = (Selected, Option<Transaction>);

pub fn id_of(selector: &Option<TransactionSelector>) -> Option<&[u8]> {
    match selector.as_ref()?.selector.as_ref()? {
        Selector::Id(id) => Some(id),
        _ => None,
    }
}

pub fn mode_of(options: &TransactionOptions) -> Result<&Mode> {
    let mode =
        options.mode.as_ref().ok_or_else(|| Error::invalid("TransactionOptions needs a mode"))?;
    let level = IsolationLevel::try_from(options.isolation_level);
    match (level.map_err(|_| Error::invalid("Unknown isolation_level"))?, mode) {
        (IsolationLevel::RepeatableRead, Mode::ReadOnly(_) | Mode::PartitionedDml(_)) => {
            Err(Error::invalid("REPEATABLE_READ is only for read-write transactions"))
        }
        _ => Ok(mode),
    }
}

fn bound_of(options: &ReadOnly, is_single_use: bool) -> Result<Bound> {
    use TimestampBound::*;
    Ok(match options.timestamp_bound {
        None | Some(Strong(_)) => Bound::Strong,
        Some(ReadTimestamp(at)) => Bound::At(time::from_wire(at, "read_timestamp")?),
        Some(ExactStaleness(age)) => Bound::ExactStaleness(time::duration(age, "exact_staleness")?),
        Some(_) if !is_single_use => {
            return Err(Error::invalid(
                "min_read_timestamp and max_staleness are only for single-use transactions",
            ));
        }
        Some(MinReadTimestamp(at)) => Bound::NotBefore(time::from_wire(at, "min_read_timestamp")?),
        Some(MaxStaleness(age)) => Bound::MaxStaleness(time::duration(age, "max_staleness")?),
    })
}

fn describe_read_only(
    options: &ReadOnly,
    timestamp: Timestamp,
    is_single_use: bool,
) -> Option<Transaction> {
    (options.return_read_timestamp || !is_single_use).then(|| Transaction {
        id: if is_single_use { Vec::new() } else { TransactionId::ReadOnly(timestamp).encode() },
        read_timestamp: options.return_read_timestamp.then(|| time::to_wire(timestamp)),
        ..Transaction::default()
    })
}

impl Services {
    pub(super) async fn select(
        &self,
        session: SessionName<'_>,
        selector: &Option<TransactionSelector>,
        resume: Option<ResumeToken>,
    ) -> Result<Selection> {
        const STRONG: ReadOnly = ReadOnly { timestamp_bound: None, return_read_timestamp: false };
        let (options, is_single_use) = match selector.as_ref().and_then(|s| s.selector.as_ref()) {
            None => (&STRONG, true),
            Some(Selector::SingleUse(options)) => match mode_of(options)? {
                Mode::ReadOnly(options) => (options, true),
                _ => {
                    return Err(Error::invalid(
                        "A single-use transaction for a read or a statement must be read-only",
                    ));
                }
            },
            Some(Selector::Begin(options)) => match mode_of(options)? {
                Mode::ReadOnly(options) => (options, false),
                Mode::ReadWrite(_) if resume.is_some() => {
                    return Err(Error::invalid(
                        "A stream must resume in its own transaction, by id",
                    ));
                }
                Mode::ReadWrite(read_write) => {
                    let open =
                        Box::pin(self.begin_read_write(session, options, read_write)).await?;
                    let begun = Transaction { id: open.wire_id(), ..Transaction::default() };
                    return Ok((Selected::ReadWrite(open), Some(begun)));
                }
                Mode::PartitionedDml(_) => {
                    return Err(Error::invalid("Partitioned DML must begin with BeginTransaction"));
                }
            },
            Some(Selector::Id(id)) => return Ok((self.find(session, id).await?, None)),
        };
        let bound = match resume {
            Some(token) => Bound::Chosen(token.timestamp),
            None => bound_of(options, is_single_use)?,
        };
        let snapshot = self.databases.snapshot(session.database, bound).await?;
        let described = describe_read_only(options, snapshot.timestamp, is_single_use);
        Ok((Selected::Snapshot(snapshot), described))
    }

    async fn find(&self, session: SessionName<'_>, id: &[u8]) -> Result<Selected> {
        Ok(match TransactionId::decode(id)? {
            TransactionId::ReadOnly(at) => Selected::Snapshot(
                self.databases.snapshot(session.database, Bound::Chosen(at)).await?,
            ),
            TransactionId::PartitionedDml => Selected::PartitionedDml,
            id => {
                let open = self.transactions.get(id.read_write()?.0, session, self.env.now())?;
                Selected::ReadWrite(open.ok_or_else(forgotten)?)
            }
        })
    }

    pub(super) async fn begin_explicitly(
        &self,
        request: &BeginTransactionRequest,
    ) -> Result<Transaction> {
        self.admission.enter(&request.request_options).await?;
        let session = self.session(&request.session).await?;
        let options = request
            .options
            .as_ref()
            .ok_or_else(|| Error::invalid("BeginTransaction needs options"))?;
        Ok(match mode_of(options)? {
            Mode::ReadOnly(options) => {
                let at = self
                    .databases
                    .read_timestamp(session.database, bound_of(options, false)?)
                    .await?;
                describe_read_only(options, at, false).unwrap_or_default()
            }
            Mode::ReadWrite(read_write) => {
                let open = self.begin_read_write(session, options, read_write).await?;
                open.transaction.set_tag(transaction_tag(request.request_options.as_ref()));
                let precommit_token =
                    request.mutation_key.as_ref().and_then(|_| open.precommit_token(session));
                Transaction { id: open.wire_id(), precommit_token, ..Transaction::default() }
            }
            Mode::PartitionedDml(_) => {
                self.databases.snapshot(session.database, Bound::Strong).await?;
                Transaction { id: TransactionId::PartitionedDml.encode(), ..Transaction::default() }
            }
        })
    }

    /// An attempt replaces the one before it, and inherits its priority so that it cannot starve.
    async fn begin_read_write(
        &self,
        session: SessionName<'_>,
        options: &TransactionOptions,
        read_write: &ReadWrite,
    ) -> Result<Arc<Open>> {
        let serializable = options.isolation_level() != IsolationLevel::RepeatableRead;
        let optimistic = match ReadLockMode::try_from(read_write.read_lock_mode) {
            Ok(ReadLockMode::Unspecified) => !serializable,
            Ok(mode) => mode == ReadLockMode::Optimistic,
            Err(_) => return Err(Error::invalid("Unknown read_lock_mode")),
        };
        let named = TransactionId::decode_if_given(
            &read_write.multiplexed_session_previous_transaction_id,
        )?;
        let previous =
            named.and_then(|id| id.read_write().ok()).or(self.sessions.swap(session, None));
        if let Some((id, _)) = previous {
            self.transactions.abandon(id);
        }
        let (isolation, priority) = (Isolation { serializable, optimistic }, previous.map(|p| p.1));
        let transaction = self.databases.begin(session.database, isolation, priority).await?;
        self.sessions.swap(session, Some((transaction.id(), transaction.priority())));
        Ok(self.transactions.add(transaction, session, self.env.now()))
    }
}
