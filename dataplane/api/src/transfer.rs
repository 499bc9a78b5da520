//! The `Transfer` service, which is Toji's own: loads, and holds for exports.

use std::sync::Arc;
use std::time::Duration;

use toji_database::{Code, Error};
use toji_proto::toji::v1::transfer_server::Transfer;
use toji_proto::toji::v1::{HoldRequest, HoldResponse, LoadRequest, LoadResponse};
use tokio::time::timeout;
use tonic::{Request, Response, Streaming};

use crate::access::{Credential, Role};
use crate::status::{Reply, to_status};
use crate::{Guarded, time};

/// How long a batch may keep its seat while it arrives, and again while it waits for its turn.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

async fn on_behalf<T>(user: Option<Arc<str>>, work: impl Future<Output = T>) -> T {
    match user {
        Some(user) => toji_database::as_user(user, work).await,
        None => work.await,
    }
}

#[tonic::async_trait]
impl Transfer for Guarded {
    async fn load(&self, request: Request<Streaming<LoadRequest>>) -> Reply<LoadResponse> {
        let (databases, credential) =
            (&self.0.databases, Credential::of(request.extensions()).cloned());
        let seat = databases.seat_for_load().map_err(to_status)?;
        let mut messages = request.into_inner();
        let abandoned = || to_status(Error::new(Code::Aborted, "The batch was not committed"));
        let first = timeout(LONGEST_WAIT, messages.message()).await.map_err(|_| abandoned())??;
        let batch = first.and_then(|message| message.batch);
        let batch = batch.ok_or_else(|| to_status(Error::invalid("A load needs a batch")))?;
        if let Some(credential) = &credential {
            credential.may(Role::ReadWrite, &batch.database)?;
        }
        let user = credential.map(|credential| Arc::from(&*credential.name));
        let load = on_behalf(user.clone(), seat.load(batch)).await;
        if !load.has_failed()
            && !matches!(timeout(LONGEST_WAIT, messages.message()).await, Ok(Ok(Some(_))))
        {
            return Err(abandoned());
        }
        // A task, so that the commit goes on if the client goes away.
        let commit = tokio::spawn(on_behalf(user, Box::pin(load.commit())));
        let stopped = |_| Err(Error::new(Code::Unavailable, "The pod is stopping"));
        commit.await.unwrap_or_else(stopped).map_err(to_status)?;
        Ok(Response::new(LoadResponse { best_batch_bytes: databases.best_batch_bytes() as u64 }))
    }

    async fn hold(&self, request: Request<HoldRequest>) -> Reply<HoldResponse> {
        let HoldRequest { database, timestamp } = request.get_ref();
        if let Some(credential) = Credential::of(request.extensions()) {
            credential.may(Role::ReadOnly, database)?;
        }
        let at = time::from_wire(timestamp.unwrap_or_default(), "timestamp").map_err(to_status)?;
        self.0.databases.hold(database, at).await.map_err(to_status)?;
        Ok(Response::new(HoldResponse {}))
    }
}
