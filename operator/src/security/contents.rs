//! What the pods' Secret and each client's should hold.

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::digest::SHA256;
use kube::ResourceExt;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rustls::{
    RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Files, Issuer, PEER_VARIABLES, SERVER_FLAGS, credential::Role, file};
use crate::{
    instance::{Instance, peer_domain},
    pod_channel::{API_PORT, certificates},
};

/// An entry of `access.json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub name: String,
    pub role: Role,
    pub databases: Vec<String>,
    pub certificate_name: String,
    pub token_sha256: Option<String>,
}

impl Grant {
    /// For whoever holds the files of a client's Secret.
    pub fn to_holder(client: &Files, name: String, role: Role, databases: Vec<String>) -> Self {
        let token = file(client, "token");
        let (certificate_name, token_sha256) = (certificate_name(token), Some(sha256(token)));
        Self { name, role, databases, certificate_name, token_sha256 }
    }
}

pub struct Contents<'a> {
    pub instance: &'a Instance,
    pub issuer: Issuer,
    /// The user's own certificates, under the names that they have in the pods' Secret.
    pub given: Files,
}

impl Contents<'_> {
    /// Checks the user's Secret for the API ports, and takes it in.
    pub fn give_api(&mut self, secret: &Files) -> Result<()> {
        check(secret)?;
        self.take(secret, ["given.crt", "given.key", "given-ca.crt"]);
        Ok(())
    }

    /// The same for the internal port.
    pub fn give_peer(&mut self, secret: &Files) -> Result<()> {
        let (key, wanted) = (check(secret)?, peer_domain(self.instance));
        ensure!(secret.contains_key("ca.crt"), "it has no ca.crt");
        let certificate = webpki::EndEntityCert::try_from(&key.cert[0])?;
        let first = certificate.valid_dns_names().next();
        ensure!(first == Some(&wanted), "the first DNS name in tls.crt must be {wanted}");
        self.take(secret, ["peer.crt", "peer.key", "peer-ca.crt"]);
        Ok(())
    }

    fn take(&mut self, secret: &Files, names: [&str; 3]) {
        let contents = ["tls.crt", "tls.key", "ca.crt"].map(|name| file(secret, name).to_owned());
        self.given.extend(names.map(String::from).into_iter().zip(contents));
    }

    /// In place of a Secret that cannot be used: the copy that the pods have of it, if any.
    pub fn keep_given(&mut self, old_pods: &Files, stem: &str) {
        let was_given = old_pods.contains_key(&format!("{stem}-ca.crt"))
            && !old_pods.contains_key(&format!("{stem}.renewal"));
        let copies = old_pods.iter().filter(|(name, _)| was_given && name.starts_with(stem));
        self.given.extend(copies.map(|(name, contents)| (name.clone(), contents.clone())));
    }

    fn trusted(&self) -> String {
        self.issuer.trusted() + file(&self.given, "given-ca.crt")
    }

    fn service(&self) -> String {
        format!("{}.{}", self.instance.name_any(), self.instance.namespace().unwrap_or_default())
    }

    pub fn client(&self, old: &Files) -> Result<Files> {
        let token = match file(old, "token").trim() {
            "" => new_token()?,
            token => token.to_owned(),
        };
        let mut files =
            self.issuer.certificate(old, "tls", &[certificate_name(&token)], &[ClientAuth])?;
        let endpoint = format!("{}.svc:{API_PORT}", self.service());
        let rest = [("ca.crt", self.trusted()), ("token", token), ("endpoint", endpoint)];
        files.extend(rest.map(|(name, contents)| (name.into(), contents)));
        Ok(files)
    }

    pub fn pods(&self, old: &Files, administrator: &Files, grants: &[Grant]) -> Result<Files> {
        let mut names = ["", ".svc", ".svc.cluster.local"].map(|end| self.service() + end).to_vec();
        names
            .extend([&self.instance.name_any(), "localhost", "127.0.0.1", "::1"].map(String::from));
        names.extend(self.instance.spec.security.names.iter().cloned());
        let mut files = self.issuer.certificate(old, "api", &names, &[ServerAuth])?;
        if !self.given.contains_key("peer.crt") {
            let name = [peer_domain(self.instance)];
            files.extend(self.issuer.certificate(old, "peer", &name, &[ServerAuth, ClientAuth])?);
        }
        let rest = [
            // The pods' flags are the same with and without a given certificate.
            ("given.crt", files["api.crt"].clone()),
            ("given.key", files["api.key"].clone()),
            ("peer-ca.crt", self.issuer.trusted()),
            ("ca.crt", self.trusted()),
            ("admin.crt", file(administrator, "tls.crt").into()),
            ("admin.key", file(administrator, "tls.key").into()),
            ("access.json", serde_json::to_string_pretty(grants)?),
        ];
        files.extend(rest.map(|(name, contents)| (name.into(), contents)));
        files.extend(self.given.clone());
        Ok(files)
    }
}

/// What a pod reports once it has loaded these files.
pub fn digest(pods: &Files) -> u64 {
    let loaded = SERVER_FLAGS.iter().chain(&PEER_VARIABLES);
    loaded.fold(0, |sum, (_, name)| sum.wrapping_add(xxh3_64(file(pods, name).as_bytes())))
}

/// A pod that met a bad file would load none, and so would miss revocations too.
fn check(secret: &Files) -> Result<CertifiedKey> {
    let chain = certificates(file(secret, "tls.crt"));
    ensure!(!chain.is_empty(), "its tls.crt holds no certificate");
    let key = PrivateKeyDer::from_pem_slice(file(secret, "tls.key").as_bytes());
    let key = key.ok().context("its tls.key holds no private key")?;
    if let Some(bundle) = secret.get("ca.crt").filter(|bundle| !bundle.is_empty()) {
        let (valid, invalid) =
            RootCertStore::empty().add_parsable_certificates(certificates(bundle));
        ensure!(valid > 0 && invalid == 0, "its ca.crt is not a list of certificates");
    }
    CertifiedKey::from_der(chain, key, &default_provider())
        .context("its tls.key does not fit tls.crt")
}

fn new_token() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("the system gave no randomness"))?;
    Ok(format!("toji_{}", hex(&bytes)))
}

fn certificate_name(token: &str) -> String {
    format!("{}.client.toji.internal", &sha256(token)[..32])
}

fn sha256(text: &str) -> String {
    hex(aws_lc_rs::digest::digest(&SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
