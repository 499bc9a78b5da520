//! What each kind of connection proves, and demands of the other side.
//!
//! | connection | this side shows | the other side must |
//! | --- | --- | --- |
//! | an API port | the certificate for the name asked for | nothing: each call is checked later |
//! | the internal port, either way | the pod's certificate | have one for the same name |
//! | a client's | its certificate, if it has one | have one for the host |

use std::error::Error;
use std::io;
use std::sync::Arc;

use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{
    ClientCertVerifierBuilder, ClientHello, ParsedCertificate, ResolvesServerCert,
    WebPkiClientVerifier,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Audience, Connection};

pub type Invalid = Box<dyn Error + Send + Sync>;

const HTTP_1: &[u8] = b"http/1.1";
const HTTP_2: &[u8] = b"h2";
/// The first byte of every TLS connection.
const HANDSHAKE: u8 = 22;

/// A certificate chain and its key.
#[derive(Debug, Clone)]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Invalid> {
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "no private key in PEM form")?;
        Ok(Self(Arc::new(CertifiedKey::from_der(certificates(chain)?, key, &default_provider())?)))
    }

    fn covers(&self, name: &ServerName) -> bool {
        ParsedCertificate::try_from(&self.0.cert[0])
            .is_ok_and(|certificate| verify_server_name(&certificate, name).is_ok())
    }

    fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.clone().into())
    }
}

/// The certificate authorities to trust.
#[derive(Clone)]
pub struct Authorities(Arc<RootCertStore>);

impl Authorities {
    pub fn from_pem(bundle: &[u8]) -> Result<Self, Invalid> {
        let mut roots = RootCertStore::empty();
        certificates(bundle)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        Ok(Self(Arc::new(roots)))
    }

    fn of_clients(&self) -> ClientCertVerifierBuilder {
        WebPkiClientVerifier::builder_with_provider(self.0.clone(), default_provider().into())
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Invalid> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    Ok(found.ok().filter(|found| !found.is_empty()).ok_or("no certificate in PEM form")?)
}

fn dns_names(certificate: &CertificateDer) -> Vec<String> {
    webpki::EndEntityCert::try_from(certificate)
        .map(|parsed| parsed.valid_dns_names().map(String::from).collect())
        .unwrap_or_default()
}

/// The first that covers the name which the client asks for, or else the last.
#[derive(Debug)]
struct ByName(Vec<Identity>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        let covering = name.and_then(|name| self.0.iter().find(|own| own.covers(&name)));
        covering.or(self.0.last()).map(|identity| identity.0.clone())
    }
}

/// By default, every connection is plain.
#[derive(Clone, Default)]
pub struct Tls {
    grpc: Option<Arc<ServerConfig>>,
    http: Option<Arc<ServerConfig>>,
    internal: Option<Arc<ServerConfig>>,
    outgoing: Option<Arc<ClientConfig>>,
    /// The name in every pod's certificate. It is what keeps a client's from passing for one.
    peer_name: Option<ServerName<'static>>,
}

impl Tls {
    pub fn protect_api(
        &mut self,
        identities: Vec<Identity>,
        clients: Option<Authorities>,
    ) -> Result<(), Invalid> {
        let verifier = match clients {
            Some(roots) => roots.of_clients().allow_unauthenticated().build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = server()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(ByName(identities)));
        self.http = Some(speaking(HTTP_1, config.clone()));
        self.grpc = Some(speaking(HTTP_2, config));
        Ok(())
    }

    pub fn protect_peers(&mut self, own: Identity, roots: Authorities) -> Result<(), Invalid> {
        let name = dns_names(&own.0.cert[0]).into_iter().next();
        self.peer_name = Some(name.ok_or("the certificate has no DNS name")?.try_into()?);
        let config = server()?
            .with_client_cert_verifier(roots.of_clients().build()?)
            .with_cert_resolver(own.resolver());
        self.internal = Some(speaking(HTTP_2, config));
        self.protect_calls(Some(own), roots);
        Ok(())
    }

    pub fn protect_calls(&mut self, own: Option<Identity>, roots: Authorities) {
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the default provider has the default versions")
            .with_root_certificates(roots.0);
        let mut config = match own {
            Some(own) => builder.with_client_cert_resolver(own.resolver()),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![HTTP_2.into()];
        self.outgoing = Some(Arc::new(config));
    }

    pub(crate) async fn accept(self, socket: TcpStream, from: Audience) -> io::Result<Connection> {
        let config = match from {
            Audience::Grpc => self.grpc,
            Audience::Http => self.http,
            Audience::Peers => self.internal,
        };
        // An API port lets plain connections in, for probes and to tell a client what it lacks.
        let mut first = [HANDSHAKE];
        if config.is_some() && from != Audience::Peers {
            socket.peek(&mut first).await?;
        }
        let (Some(config), [HANDSHAKE]) = (config, first) else {
            return Ok(Connection::new(socket.into_split()));
        };
        let stream = TlsAcceptor::from(config).accept(socket).await?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let names = shown.map(dns_names).unwrap_or_default();
        let is_peer = self.peer_name.is_some_and(|own| names.iter().any(|n| *n == own.to_str()));
        if from == Audience::Peers && !is_peer {
            return Err(io::Error::other("the certificate is not one of this instance's pods"));
        }
        Ok(Connection::new(tokio::io::split(stream)).proving(names))
    }

    pub(crate) async fn connect(self, socket: TcpStream, address: &str) -> io::Result<Connection> {
        let Some(config) = self.outgoing else { return Ok(Connection::new(socket.into_split())) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = match self.peer_name {
            Some(name) => name,
            None => {
                host.trim_matches(['[', ']']).to_owned().try_into().map_err(io::Error::other)?
            }
        };
        let stream = TlsConnector::from(config).connect(name, socket).await?;
        Ok(Connection::new(tokio::io::split(stream)))
    }
}

fn server() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, rustls::Error> {
    ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
}

fn speaking(protocol: &[u8], mut config: ServerConfig) -> Arc<ServerConfig> {
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config)
}
