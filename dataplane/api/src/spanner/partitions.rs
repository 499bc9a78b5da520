//! PartitionQuery and PartitionRead.

use toji_database::{Error, Result, Snapshot, TableRead};
use toji_encoding::KeyRange;
use toji_proto::google::spanner::v1::transaction_options::Mode;
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::*;
use toji_schema::Layout;
use toji_sql::StatementKind;
use xxhash_rust::xxh3::xxh3_64;

use super::selector::Selected;
use super::tokens::{PartitionToken, Token, TransactionId};
use crate::Services;

pub fn digest_of_query(sql: &str) -> u64 {
    xxh3_64(sql.as_bytes())
}

pub fn digest_of_read(request: &ReadRequest) -> u64 {
    xxh3_64(format!("{} {}", request.table, request.index).as_bytes())
}

/// The keys that a token confines its call to.
pub fn partition_range(token: &[u8], digest: impl FnOnce() -> u64) -> Result<Option<KeyRange>> {
    match PartitionToken::decode_if_given(token)? {
        Some(token) if token.digest != digest() => {
            Err(Error::invalid("The partition token was made for another read or query"))
        }
        token => Ok(token.map(|token| token.range)),
    }
}

impl Services {
    pub(super) async fn divide_query(
        &self,
        request: PartitionQueryRequest,
    ) -> Result<PartitionResponse> {
        let (snapshot, transaction) =
            self.lasting_snapshot(&request.session, &request.transaction).await?;
        let (prepared, table) =
            snapshot.database.plan_partitioned(&request.sql, &request.param_types)?;
        if prepared.plan.kind() != StatementKind::Query {
            return Err(Error::invalid(
                "PartitionQuery takes a query. For DML, use a partitioned DML transaction",
            ));
        }
        prepared.plan.bind(request.params.as_ref())?;
        let layout = &snapshot.database.table(table).layout;
        let partitions = self.divide(
            &snapshot,
            layout,
            digest_of_query(&request.sql),
            request.partition_options,
        );
        Ok(PartitionResponse { partitions: partitions.await?, transaction })
    }

    pub(super) async fn divide_read(
        &self,
        request: PartitionReadRequest,
    ) -> Result<PartitionResponse> {
        let (snapshot, transaction) =
            self.lasting_snapshot(&request.session, &request.transaction).await?;
        let PartitionReadRequest { table, index, columns, key_set, partition_options, .. } =
            request;
        let request = ReadRequest { table, index, columns, key_set, ..ReadRequest::default() };
        let read = TableRead::new(&snapshot.database, &request)?;
        let partitions =
            self.divide(&snapshot, read.layout(), digest_of_read(&request), partition_options);
        Ok(PartitionResponse { partitions: partitions.await?, transaction })
    }

    async fn lasting_snapshot(
        &self,
        session: &str,
        selector: &Option<TransactionSelector>,
    ) -> Result<(Snapshot, Option<Transaction>)> {
        let session = self.session(session).await?;
        let is_lasting = match selector.as_ref().and_then(|selector| selector.selector.as_ref()) {
            Some(Selector::Begin(options)) => matches!(options.mode, Some(Mode::ReadOnly(_))),
            Some(Selector::Id(id)) => {
                matches!(TransactionId::decode(id)?, TransactionId::ReadOnly(_))
            }
            _ => false,
        };
        if is_lasting
            && let (Selected::Snapshot(snapshot), described) =
                self.select(session, selector, None).await?
        {
            return Ok((snapshot, described));
        }
        Err(Error::invalid("Partitions need a read-only transaction that is not single-use"))
    }

    async fn divide(
        &self,
        snapshot: &Snapshot,
        layout: &Layout,
        digest: u64,
        options: Option<PartitionOptions>,
    ) -> Result<Vec<Partition>> {
        let PartitionOptions { partition_size_bytes, max_partitions } = options.unwrap_or_default();
        if partition_size_bytes < 0 || max_partitions < 0 {
            return Err(Error::invalid("Partition options cannot be negative"));
        }
        let ranges = self.databases.partitions(snapshot, layout).await?;
        let most = if max_partitions == 0 { ranges.len() } else { max_partitions as usize };
        let partition = |ranges: &[KeyRange]| {
            let range =
                KeyRange::new(ranges[0].start.clone(), ranges[ranges.len() - 1].end.clone());
            Partition { partition_token: PartitionToken { range, digest }.encode() }
        };
        Ok(ranges.chunks(ranges.len().div_ceil(most)).map(partition).collect())
    }
}
