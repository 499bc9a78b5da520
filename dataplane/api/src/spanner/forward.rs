//! Calls in a read-write transaction that another pod holds.

use toji_database::{Code, Error, Result};
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_txn::{Home, TxnId};
use tonic::Request;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;

use super::open::forgotten;
use crate::status::{Reply, from_status};
use crate::{MAX_MESSAGE_BYTES, Services};

pub type Pod = SpannerClient<Channel>;

/// Marks a call that must not be forwarded again.
pub const FORWARDED: &str = "x-toji-forwarded";

impl Services {
    /// The answer of the transaction's pod, or nothing if no pod can give one.
    pub(super) async fn forward<Q, A, F: Future<Output = Reply<A>>>(
        &self,
        id: TxnId,
        request: Request<Q>,
        call: impl FnOnce(Pod, Request<Q>) -> F,
    ) -> Result<Option<A>> {
        if request.metadata().contains_key(FORWARDED) {
            return Ok(None);
        }
        let Home::Pod(address) = self.databases.home(id).await? else { return Ok(None) };
        let Ok(channel) = self.databases.client().peers().channel(&address) else {
            return Ok(None);
        };
        let mut request = Request::new(request.into_inner());
        request.metadata_mut().insert(FORWARDED, MetadataValue::from_static("1"));
        let pod = Pod::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        match call(pod, request).await.map_err(from_status) {
            Ok(answer) => Ok(Some(answer.into_inner())),
            Err(error) if error.code == Code::Unavailable => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A pod that does not answer may yet be alive, so the transaction is settled before the
    /// client is told that it was aborted.
    pub(super) async fn forward_statement<Q, A, F: Future<Output = Reply<A>>>(
        &self,
        id: TxnId,
        request: Request<Q>,
        call: impl FnOnce(Pod, Request<Q>) -> F,
    ) -> Result<A> {
        if let Some(answer) = self.forward(id, request, call).await? {
            return Ok(answer);
        }
        Err(match self.databases.settle(id).await {
            Ok(_) => Error::precondition("The transaction has already been committed"),
            Err(error) if error.code == Code::Aborted => forgotten(),
            Err(error) => error,
        })
    }
}
