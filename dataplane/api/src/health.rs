//! gRPC's health service. A pod is serving while it can get a timestamp, as any strong read must.

use std::time::Duration;

use async_fn_stream::fn_stream;
use futures::StreamExt;
use futures::stream::BoxStream;
use toji_database::Error;
use tonic::{Request, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::status::{Reply, reply};
use crate::{Api, json};

const PATIENCE: Duration = Duration::from_secs(2);
const WATCH_EVERY: Duration = Duration::from_secs(1);

impl Api {
    /// The empty name stands for the whole server.
    async fn health(&self, service: &str) -> ServingStatus {
        if !service.is_empty() && !json::SERVICES.contains(&service) {
            return ServingStatus::ServiceUnknown;
        }
        match tokio::time::timeout(PATIENCE, self.databases.now()).await {
            Ok(Ok(_)) => ServingStatus::Serving,
            _ => ServingStatus::NotServing,
        }
    }
}

#[tonic::async_trait]
impl Health for Api {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Reply<HealthCheckResponse> {
        let service = &request.get_ref().service;
        reply(match self.health(service).await {
            ServingStatus::ServiceUnknown => {
                Err(Error::not_found(format!("Service not found: {service}")))
            }
            status => Ok(HealthCheckResponse { status: status.into() }),
        })
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Reply<Self::WatchStream> {
        let (api, service) = (self.clone(), request.into_inner().service);
        let changes = fn_stream(|outlet| async move {
            let mut told = None;
            loop {
                let status = api.health(&service).await;
                if told.replace(status) != Some(status) {
                    outlet.emit(Ok(HealthCheckResponse { status: status.into() })).await;
                }
                api.env.sleep(WATCH_EVERY).await;
            }
        });
        reply(Ok(changes.boxed()))
    }
}
