//! The `Transfer` service, which is Toji's own: loads, and holds for exports.

use std::time::Duration;

use toji_database::{Code, Error};
use toji_proto::toji::v1::transfer_server::Transfer;
use toji_proto::toji::v1::{HoldRequest, HoldResponse, LoadRequest, LoadResponse};
use tonic::{Request, Response, Streaming};

use crate::access::{Credential, Role};
use crate::status::{Reply, to_status};
use crate::{Guarded, time};

/// How long a batch that is ready may take up memory while it waits to be told to commit.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[tonic::async_trait]
impl Transfer for Guarded {
    async fn load(&self, request: Request<Streaming<LoadRequest>>) -> Reply<LoadResponse> {
        let credential = Credential::of(request.extensions()).cloned();
        let mut messages = request.into_inner();
        let batch = messages.message().await?.and_then(|message| message.batch);
        let batch = batch.ok_or_else(|| to_status(Error::invalid("A load needs a batch")))?;
        let load = match credential {
            Some(credential) => {
                credential.may(Role::ReadWrite, &batch.database)?;
                let user = credential.name.as_str().into();
                toji_database::as_user(user, Box::pin(self.0.databases.load(batch))).await
            }
            None => self.0.databases.load(batch).await,
        };
        if !load.has_failed() {
            let Ok(Ok(Some(_))) = tokio::time::timeout(LONGEST_WAIT, messages.message()).await
            else {
                return Err(to_status(Error::new(Code::Aborted, "The batch was not committed")));
            };
        }
        // A task, so that the commit goes on if the client goes away.
        let stopped = |_| Err(Error::new(Code::Unavailable, "The pod is stopping"));
        tokio::spawn(load.commit()).await.unwrap_or_else(stopped).map_err(to_status)?;
        Ok(Response::new(LoadResponse {}))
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
