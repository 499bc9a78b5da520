//! A server's certificates and credentials, which are read again whenever their files change.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use toji_env::Env;
use toji_env::tls::Tls;
use toji_server::{Config, Credentials};
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64;

use crate::client::credentials::{authorities, identity, read};

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args, Clone)]
pub struct ApiFiles {
    /// Serve the API by TLS. Of several, a client gets the first that covers the name it asks for,
    /// or else the last.
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "access"])]
    tls_cert: Vec<PathBuf>,
    /// The private key of each certificate.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Vec<PathBuf>,
    /// The authorities that sign client certificates. Without it, clients need tokens.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    client_ca: Option<PathBuf>,
    /// The credentials that may call, as JSON.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    access: Option<PathBuf>,
}

#[derive(clap::Args, Clone, Default)]
pub struct PeerFiles {
    /// The certificate for the internal port. Those of all pods have the same first DNS name.
    #[arg(long, alias = "cert", value_name = "FILE", env = "TOJI_PEER_CERT")]
    #[arg(requires_all = ["peer_key", "peer_ca"])]
    peer_cert: Option<PathBuf>,
    /// Its private key.
    #[arg(long, alias = "key", value_name = "FILE", env = "TOJI_PEER_KEY", requires = "peer_cert")]
    peer_key: Option<PathBuf>,
    /// The authorities that sign such certificates.
    #[arg(long, alias = "ca", value_name = "FILE", env = "TOJI_PEER_CA", requires = "peer_cert")]
    peer_ca: Option<PathBuf>,
}

impl ApiFiles {
    pub fn are_given(&self) -> bool {
        self.access.is_some()
    }
}

impl PeerFiles {
    pub fn are_given(&self) -> bool {
        self.peer_cert.is_some()
    }

    pub fn tls(&self) -> Result<Tls> {
        let mut tls = Tls::default();
        if let Self { peer_cert: Some(cert), peer_key: Some(key), peer_ca: Some(ca) } = self {
            tls.protect_peers(identity(cert, key)?, authorities(ca)?)
                .map_err(|cause| anyhow!("cannot use {}: {cause}", cert.display()))?;
        }
        Ok(tls)
    }
}

struct Files(ApiFiles, PeerFiles);

/// Puts the files into effect, in `config` and in the world that it returns, and keeps them so.
pub fn enforce(api: &ApiFiles, peers: &PeerFiles, config: &mut Config) -> Result<Env> {
    if !api.are_given() && !peers.are_given() {
        return Ok(Env::real());
    }
    let files = Files(api.clone(), peers.clone());
    let mut digest = files.digest()?;
    let (tls, credentials) = files.load()?;
    let (tls, credentials) = (watch::Sender::new(tls), watch::Sender::new(credentials));
    config.credentials = api.are_given().then(|| credentials.subscribe());
    let (env, vitals) = (Env::secured(tls.subscribe()), config.vitals.clone());
    vitals.send_modify(|vitals| vitals.security_digest = digest);

    let mut reload = move || {
        let now = files.digest()?;
        if now != digest {
            let loaded = files.load()?;
            tls.send_replace(loaded.0);
            credentials.send_replace(loaded.1);
            digest = now;
            vitals.send_modify(|vitals| vitals.security_digest = digest);
            tracing::info!("new certificates or credentials are in effect");
        }
        anyhow::Ok(())
    };
    tokio::spawn(async move {
        let mut last_complaint = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let complaint = reload().err().map(|error| format!("{error:#}"));
            if let Some(new) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                tracing::warn!("the old certificates and credentials stay in effect: {new}");
            }
            last_complaint = complaint;
        }
    });
    Ok(env)
}

impl Files {
    /// The sum of each file's hash, which the operator can compute for itself.
    fn digest(&self) -> Result<u64> {
        let Self(api, peers) = self;
        let single =
            [&api.client_ca, &api.access, &peers.peer_cert, &peers.peer_key, &peers.peer_ca];
        let mut paths = api.tls_cert.iter().chain(&api.tls_key).chain(single.into_iter().flatten());
        paths.try_fold(0u64, |sum, path| Ok(sum.wrapping_add(xxh3_64(&read(path)?))))
    }

    fn load(&self) -> Result<(Tls, Credentials)> {
        let Self(api, peers) = self;
        let mut tls = peers.tls()?;
        let Some(access) = &api.access else { return Ok((tls, Credentials::default())) };
        ensure!(api.tls_cert.len() == api.tls_key.len(), "give one --tls-key for each --tls-cert");
        let own = api.tls_cert.iter().zip(&api.tls_key).map(|(cert, key)| identity(cert, key));
        let clients = api.client_ca.as_deref().map(authorities).transpose()?;
        tls.protect_api(own.collect::<Result<_>>()?, clients).map_err(anyhow::Error::from_boxed)?;
        let credentials = Credentials::from_json(&read(access)?)
            .map_err(|cause| anyhow!("cannot use {}: {cause}", access.display()))?;
        Ok((tls, credentials))
    }
}
