//! Rows on their way to the client: in one message, or in a stream of them.

use std::mem::take;
use std::sync::Arc;

use async_fn_stream::{TryStreamEmitter, try_fn_stream};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use prost_types::ListValue;
use prost_types::value::Kind;
use toji_database::{Error, Result, limits};
use toji_proto::google::spanner::v1::{PartialResultSet, ResultSet, ResultSetMetadata, StructType};
use toji_schema::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::tokens::{ResumeToken, Token};
use super::{Stream, chunks};
use crate::Requests;
use crate::status::to_status;

/// Well under the 4 MiB that clients accept by default.
const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Results {
    /// Where full messages go. Without it there is only the last.
    outlet: Option<Arc<TryStreamEmitter<PartialResultSet, Error>>>,
    /// The one being filled.
    pub message: PartialResultSet,
    pub has_sent: bool,
    bytes: usize,
    /// Of the values in the messages before this one.
    sent_bytes: usize,
    width: usize,
    /// Counts every row so far, whether it was sent or left out.
    position: ResumeToken,
    /// How many of the message's values are in the digest. A short result never needs one.
    digested: usize,
    /// The rows that the client has already.
    resumed: ResumeToken,
}

impl Results {
    pub fn whole() -> Self {
        Self::default()
    }

    pub fn metadata(&mut self) -> &mut ResultSetMetadata {
        self.message.metadata.get_or_insert_default()
    }

    /// `from` tells how the rows are made, and how many of them the client has already.
    pub fn start(&mut self, row_type: StructType, from: ResumeToken) {
        self.width = row_type.fields.len().max(1);
        self.metadata().row_type = Some(row_type);
        (self.position, self.resumed) = (ResumeToken { rows: 0, digest: 0, ..from }, from);
    }

    pub fn rows(&self) -> u64 {
        self.position.rows
    }

    pub fn bytes(&self) -> u64 {
        (self.sent_bytes + self.bytes) as u64
    }

    /// Takes whole rows, one after another.
    pub async fn add(&mut self, values: &[Value]) -> Result<()> {
        self.message.values.reserve(values.len());
        for row in values.chunks(self.width) {
            if self.position.rows < self.resumed.rows {
                self.leave_out(row)?;
                continue;
            }
            let start = self.message.values.len();
            self.message.values.extend(row.iter().map(Value::to_wire));
            self.bytes += self.message.values[start..].iter().map(size).sum::<usize>();
            if self.bytes > MESSAGE_BYTES {
                limits::RESULT_ROW_BYTES.check(row.iter().map(Value::size).sum())?;
                Box::pin(self.make_room(start)).await?;
            }
            self.position.rows += 1;
        }
        Ok(())
    }

    fn leave_out(&mut self, row: &[Value]) -> Result<()> {
        let ResumeToken { rows, digest, .. } = &mut self.position;
        *digest = row.iter().fold(*digest, |so_far, value| add_to_digest(so_far, &value.to_wire()));
        *rows += 1;
        let differs = *rows == self.resumed.rows && *digest != self.resumed.digest;
        if differs { Err(cannot_resume()) } else { Ok(()) }
    }

    /// Sends what came before the newest row, and as much of that row as does not fit one message.
    async fn make_room(&mut self, row_start: usize) -> Result<()> {
        if self.outlet.is_none() {
            return limits::UNARY_RESULT_BYTES.check(self.bytes);
        }
        let row = self.message.values.split_off(row_start);
        if !self.message.values.is_empty() {
            let values = self.message.values[self.digested..].iter();
            self.position.digest = values.fold(self.position.digest, add_to_digest);
            self.message.resume_token = self.position.encode();
            self.send().await;
        }
        self.position.digest = row.iter().fold(self.position.digest, add_to_digest);
        self.bytes = 0;
        for mut value in row {
            while let Some(head) =
                chunks::split_off_head(&mut value, MESSAGE_BYTES.saturating_sub(self.bytes))
            {
                self.message.values.push(head);
                self.message.chunked_value = true;
                self.send().await;
            }
            self.bytes += size(&value);
            self.message.values.push(value);
        }
        self.digested = self.message.values.len();
        Ok(())
    }

    async fn send(&mut self) {
        self.sent_bytes += self.message.values.iter().map(size).sum::<usize>();
        (self.bytes, self.has_sent) = (0, true);
        if let Some(outlet) = &self.outlet {
            outlet.emit(take(&mut self.message)).await;
        }
    }

    pub fn finish(self) -> Result<PartialResultSet> {
        if self.position.rows < self.resumed.rows {
            return Err(cannot_resume());
        }
        Ok(PartialResultSet { last: true, ..self.message })
    }
}

fn cannot_resume() -> Error {
    Error::precondition(
        "The stream cannot be resumed, because its statement no longer gives the rows that were sent",
    )
}

fn add_to_digest(so_far: u64, value: &prost_types::Value) -> u64 {
    match &value.kind {
        Some(Kind::StringValue(text)) => xxh3_64_with_seed(text.as_bytes(), so_far),
        _ => xxh3_64_with_seed(&value.encode_to_vec(), so_far),
    }
}

fn size(value: &prost_types::Value) -> usize {
    value.encoded_len() + chunks::FRAMING_BYTES
}

pub fn to_result_set(whole: PartialResultSet) -> ResultSet {
    let PartialResultSet { metadata, values, stats, precommit_token, .. } = whole;
    let row_type = metadata.as_ref().and_then(|metadata| metadata.row_type.as_ref());
    let width = row_type.map_or(1, |row_type| row_type.fields.len().max(1));
    let (count, mut values) = (values.len() / width, values.into_iter());
    let rows =
        (0..count).map(|_| ListValue { values: values.by_ref().take(width).collect() }).collect();
    ResultSet { metadata, rows, stats, precommit_token, cache_update: None }
}

/// The messages of `run`, which goes on only as fast as the client takes them.
///
/// The first is awaited here, so that a short result leaves in one write with its headers.
/// The call is counted by then, so a later error is counted here.
pub async fn stream<F>(
    run: impl FnOnce(Results) -> F,
    (requests, method): (&Arc<Requests>, &'static str),
) -> Result<Stream<PartialResultSet>>
where
    F: Future<Output = Result<PartialResultSet>> + Send + 'static,
{
    let mut messages = Box::pin(try_fn_stream(|outlet: TryStreamEmitter<_, Error>| {
        let outlet = Arc::new(outlet);
        let results = Results { outlet: Some(outlet.clone()), ..Results::whole() };
        // Boxed here, or each layer above would copy this large future again.
        let last = Box::pin(run(results));
        async move {
            outlet.emit(last.await?).await;
            Ok(())
        }
    }));
    let first = messages.try_next().await?.expect("there is always a last message");
    let (is_last, first) = (first.last, stream::iter([Ok(first)]));
    if is_last {
        return Ok(first.boxed());
    }
    let requests = requests.clone();
    let count = move |status: &tonic::Status| requests.count_error(method, status.code());
    Ok(first.chain(messages.map_err(to_status).inspect_err(count)).boxed())
}
