//! Calls to one pod's internal port, by its IP address.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::instance::is_secure;

pub const API_PORT: u16 = 9010;
pub const HTTP_PORT: u16 = 9020;
pub const PEER_PORT: u16 = 9030;
const CONNECT_LIMIT: Duration = Duration::from_secs(2);

/// What an instance's pods show each other. The operator shows them the same.
#[derive(Clone)]
pub struct PeerIdentity(TlsConnector, ServerName<'static>);

impl PeerIdentity {
    pub fn new(name: &str, chain: &str, key: &str, authorities: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(authorities));
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
        let mut config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(certificates(chain), key)?;
        config.alpn_protocols = vec!["h2".into()];
        Ok(Self(Arc::new(config).into(), name.to_owned().try_into()?))
    }
}

/// Empty if the text is damaged.
pub fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().unwrap_or_default()
}

/// `None` until the pod has an address. The connection is made by the first call.
#[allow(clippy::disallowed_methods, reason = "the operator runs in the real world only")]
pub fn open(pod: &Pod, identity: Option<&PeerIdentity>, timeout: Duration) -> Option<Channel> {
    let address = SocketAddr::new(pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?, PEER_PORT);
    let endpoint = Endpoint::from_shared(format!("http://{address}")).ok()?;
    let endpoint = endpoint.connect_timeout(CONNECT_LIMIT).timeout(timeout);
    if !is_secure(pod) {
        return Some(endpoint.connect_lazy());
    }
    let identity = identity?.clone();
    Some(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
        let PeerIdentity(connector, name) = identity.clone();
        async move {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            connector.connect(name, socket).await.map(TokioIo::new)
        }
    })))
}
