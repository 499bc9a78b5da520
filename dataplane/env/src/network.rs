use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint};

use crate::Env;

/// Addresses are `host:port`.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    async fn listen(&self, address: &str) -> io::Result<Listener>;
    async fn connect(&self, address: &str) -> io::Result<Connection>;
}

pub struct Listener {
    /// The address that was bound, with its real port.
    pub address: String,
    pub connections: BoxStream<'static, io::Result<Connection>>,
}

pub trait Socket: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Socket for T {}

pub struct Connection(Pin<Box<dyn Socket>>);

impl Connection {
    pub(crate) fn new(socket: impl Socket + 'static) -> Self {
        Self(Box::pin(socket))
    }
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> std::task::Poll<io::Result<()>> {
        self.0.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
        bytes: &[u8],
    ) -> std::task::Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(
        mut self: Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(context)
    }

    fn poll_shutdown(
        mut self: Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(context)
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
        let (network, address) = (self.network().clone(), Arc::<str>::from(address));
        Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (network, address) = (network.clone(), address.clone());
            async move { network.connect(&address).await.map(TokioIo::new) }
        })))
    }
}
