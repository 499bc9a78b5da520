//! How a command proves who it is, and whom it trusts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use toji_env::tls::{Authorities, Identity, Tls};
use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::{Request, Status};

#[derive(clap::Args, Clone, Default)]
pub struct Credentials {
    /// Connect by TLS, and trust the certificate authorities in this file.
    #[arg(long, value_name = "FILE", env = "TOJI_CA")]
    ca: Option<PathBuf>,
    /// The client certificate.
    #[arg(long, value_name = "FILE", env = "TOJI_CERT", requires_all = ["ca", "key"])]
    cert: Option<PathBuf>,
    /// Its private key.
    #[arg(long, value_name = "FILE", env = "TOJI_KEY", requires = "cert")]
    key: Option<PathBuf>,
    /// A file that holds a token, which then counts instead of any certificate.
    #[arg(long, value_name = "FILE", env = "TOJI_TOKEN_FILE", requires = "ca")]
    token_file: Option<PathBuf>,
}

impl Credentials {
    /// For a server that the usual flags are not about.
    pub fn new(ca: Option<PathBuf>, token_file: Option<PathBuf>) -> Self {
        Self { ca, token_file, ..Self::default() }
    }

    pub(super) fn tls(&self) -> Result<Tls> {
        let mut tls = Tls::default();
        if let Some(ca) = &self.ca {
            let own = self.cert.as_deref().zip(self.key.as_deref());
            let own = own.map(|(cert, key)| identity(cert, key)).transpose()?;
            tls.protect_calls(own, authorities(ca)?);
        }
        Ok(tls)
    }

    pub(super) fn bearer(&self) -> Result<Bearer> {
        let Some(path) = &self.token_file else { return Ok(Bearer(None)) };
        let contents = read(path)?;
        let token = Some(contents.trim_ascii()).filter(|token| !token.is_empty());
        let mut header = token
            .and_then(|token| MetadataValue::try_from([b"Bearer ", token].concat()).ok())
            .with_context(|| format!("{} does not hold one token", path.display()))?;
        header.set_sensitive(true);
        Ok(Bearer(Some(header)))
    }
}

/// Puts the token, if there is one, on every call.
#[derive(Clone)]
pub struct Bearer(Option<MetadataValue<Ascii>>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// Without the byte order mark that some editors add.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let text = std::fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn identity(cert: &Path, key: &Path) -> Result<Identity> {
    Identity::from_pem(&read(cert)?, &read(key)?)
        .map_err(|cause| anyhow!("cannot use {} with {}: {cause}", cert.display(), key.display()))
}

pub fn authorities(path: &Path) -> Result<Authorities> {
    Authorities::from_pem(&read(path)?)
        .map_err(|cause| anyhow!("cannot use {}: {cause}", path.display()))
}
