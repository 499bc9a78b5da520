//! What the operator and administrators ask of a pod.

use std::sync::Arc;

use toji_encoding::KeyRange;
use toji_proto::toji::v1::control_server::Control;
use toji_proto::toji::v1::{
    GetStatusRequest, MoveRangeRequest, MoveRangeResponse, PodStatus, ResizeRequest, ResizeResponse,
};
use tonic::{Request, Response, Status};

use crate::pod::Shared;

pub struct ControlService(pub Arc<Shared>);

#[tonic::async_trait]
impl Control for ControlService {
    async fn get_status(
        &self,
        _: Request<GetStatusRequest>,
    ) -> Result<Response<PodStatus>, Status> {
        Ok(Response::new(self.0.status()))
    }

    async fn move_range(
        &self,
        request: Request<MoveRangeRequest>,
    ) -> Result<Response<MoveRangeResponse>, Status> {
        let MoveRangeRequest { start, end, node } = request.into_inner();
        self.0.contact.move_range(KeyRange::new(start, end), node).await.map_err(status)?;
        Ok(Response::new(MoveRangeResponse {}))
    }

    async fn resize(
        &self,
        request: Request<ResizeRequest>,
    ) -> Result<Response<ResizeResponse>, Status> {
        let ResizeRequest { nodes, processing_units } = request.into_inner();
        let nodes = self.0.contact.resize(nodes, processing_units).await.map_err(status)?;
        Ok(Response::new(ResizeResponse { nodes }))
    }
}

fn status(error: toji_cluster::Error) -> Status {
    match error {
        toji_cluster::Error::Refused(cause) => Status::invalid_argument(cause),
        toji_cluster::Error::Node(error) => Status::unavailable(error.to_string()),
    }
}

impl Shared {
    pub fn status(&self) -> PodStatus {
        let mut status =
            PodStatus { node: self.config.node(), ready: true, ..PodStatus::default() };
        if let Err(not_ready) = self.readiness.get() {
            (status.ready, status.reason, status.message) =
                (false, format!("{:?}", not_ready.reason), not_ready.message);
        }
        let Some(engine) = self.engine() else { return status };
        let (standing, holdings) = (engine.node.replica().standing(), engine.node.holdings());
        PodStatus {
            leader: engine.node.leader().is_some(),
            term: standing.term,
            first_log_index: standing.first_index,
            applied_log_index: *engine.node.replica().applied().borrow(),
            splits: holdings.splits as u32,
            files: holdings.files as u32,
            stored_bytes: holdings.stored_bytes,
            memtable_bytes: holdings.memtable_bytes as u64,
            ..status
        }
    }
}
