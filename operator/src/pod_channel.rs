//! Calls to one pod, by its IP address.

use std::{net::SocketAddr, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use tonic::transport::{Channel, Endpoint};

pub const API_PORT: u16 = 9010;
pub const HTTP_PORT: u16 = 9020;
pub const PEER_PORT: u16 = 9030;

/// `None` until the pod has an address. The connection is made by the first call.
pub fn open(pod: &Pod, port: u16, timeout: Duration) -> Option<Channel> {
    let ip = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    let endpoint = Endpoint::from_shared(format!("http://{}", SocketAddr::new(ip, port))).ok()?;
    Some(endpoint.connect_timeout(timeout).timeout(timeout).connect_lazy())
}
