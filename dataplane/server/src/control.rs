//! What the operator and administrators ask of a pod.

use std::sync::Arc;

use toji_encoding::KeyRange;
use toji_proto::toji::v1::control_server::Control;
use toji_proto::toji::v1::*;
use toji_txn::Life;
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

    async fn set_budget(
        &self,
        request: Request<Budget>,
    ) -> Result<Response<SetBudgetResponse>, Status> {
        let budget = request.into_inner();
        (self.0.set_memory(budget.memory_bytes as usize))
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        *self.0.budget.lock() = budget;
        Ok(Response::new(SetBudgetResponse {}))
    }

    async fn get_hotspot(
        &self,
        _: Request<GetHotspotRequest>,
    ) -> Result<Response<Hotspot>, Status> {
        let splits = self.0.contact.splits(toji_txn::Map::all_keys()).await.map_err(status)?;
        let total: f64 = splits.iter().map(|split| split.load).sum();
        let hot = splits.iter().filter_map(|split| Some((split.load, split.hotspot.as_ref()?)));
        let hottest = hot.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(load, hotspot)| {
            let cause = match hotspot {
                toji_cluster::Hotspot::Row(_) => "one row",
                toji_cluster::Hotspot::RisingKey => "a key that only rises",
                toji_cluster::Hotspot::FallingKey => "a key that only falls",
            };
            Hotspot { share: load / total, cause: cause.into() }
        });
        Ok(Response::new(hottest.unwrap_or_default()))
    }

    async fn finalize_format(
        &self,
        request: Request<FinalizeFormatRequest>,
    ) -> Result<Response<FinalizeFormatResponse>, Status> {
        self.0.formats.finalize(request.get_ref().format).await?;
        Ok(Response::new(FinalizeFormatResponse {}))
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

    async fn stop(&self, _: Request<StopRequest>) -> Result<Response<StopResponse>, Status> {
        // It goes on even if the caller gives up.
        let contact = self.0.contact.clone();
        let stopped = tokio::spawn(async move { contact.stop().await }).await;
        let checkpoint = stopped.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(Response::new(StopResponse { checkpoint_micros: checkpoint.map_err(status)?.0 }))
    }
}

fn status(error: toji_cluster::Error) -> Status {
    match error {
        toji_cluster::Error::Refused(cause) => Status::invalid_argument(cause),
        error => Status::unavailable(error.to_string()),
    }
}

impl Shared {
    pub fn status(&self) -> PodStatus {
        let mut status = PodStatus {
            node: self.config.node(),
            ready: true,
            vitals: Some(*self.config.vitals.borrow()),
            budget: Some(*self.budget.lock()),
            format: self.formats.in_use(),
            newest_format: self.config.newest_format,
            ..PodStatus::default()
        };
        if let Err(not_ready) = self.readiness.get() {
            status.checkpoint_micros = not_ready.checkpoint.map_or(0, |timestamp| timestamp.0);
            (status.ready, status.reason, status.message) =
                (false, format!("{:?}", not_ready.reason), not_ready.message);
        }
        let Some(engine) = self.engine() else { return status };
        let (standing, holdings) = (engine.node.replica().standing(), engine.node.holdings());
        let map = engine.client.map();
        PodStatus {
            checkpoint_micros: status.checkpoint_micros.max(map.checkpoint.unwrap_or_default().0),
            stopped: map.life == Life::Stopped,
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
