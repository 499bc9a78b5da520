use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint, Uri};
use tower::util::BoxCloneService;

use crate::{Closer, Connection, Env};

/// Addresses are `host:port`.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    async fn listen(&self, address: &str, audience: Audience) -> io::Result<Listener>;
    async fn connect(&self, address: &str) -> io::Result<Connection>;
}

/// Whom a port is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Grpc,
    Http,
    Peers,
}

pub struct Listener {
    /// The address that was bound, with its real port.
    pub address: String,
    pub connections: BoxStream<'static, io::Result<Connection>>,
}

impl Listener {
    /// Keeps about `most` connections open, by closing those that have been silent the longest.
    pub fn limited(self, most: impl Fn() -> usize + Send + 'static) -> Self {
        let mut open = Vec::<Closer>::new();
        let make_room = move |connection: &Connection| {
            let most = most();
            // In batches, so that a connection costs no pass over all the others.
            if open.len() > most + most / 8 {
                open.sort_by_cached_key(|closer| Reverse(closer.last_heard()));
                open.drain(most..).for_each(|closer| closer.close());
            }
            open.push(connection.closer());
        };
        Self { connections: self.connections.inspect_ok(make_room).boxed(), ..self }
    }
}

impl Env {
    /// A gRPC channel that connects on first use, and notices within seconds a peer that vanished.
    pub fn channel(&self, address: &str) -> io::Result<Channel> {
        const WINDOW_BYTES: u32 = 16 << 20;
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|_| io::Error::other(format!("{address:?} is not a host and port")))?
            .connect_timeout(Duration::from_secs(1))
            .http2_keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(Duration::from_secs(3))
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(1 << 20);
        Ok(endpoint.connect_with_connector_lazy(self.connector(address)))
    }

    /// Makes a gRPC endpoint's connections.
    pub fn connector(&self, address: &str) -> BoxCloneService<Uri, TokioIo<Connection>, io::Error> {
        let (network, address) = (self.network().clone(), Arc::<str>::from(address));
        BoxCloneService::new(tower::service_fn(move |_| {
            let (network, address) = (network.clone(), address.clone());
            async move { network.connect(&address).await.map(TokioIo::new) }
        }))
    }
}
