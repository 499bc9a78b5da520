//! An instance's own certificate authority, and the certificates that it issues.
//!
//! Authorities overlap. Three years before one ends, the next is made and trusted, and it begins to
//! sign only a year after that, so that every pod and client has long heard of it.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Files, file};

const YEAR: i64 = 365 * 24 * 3600;
const LIFETIME: SignedDuration = SignedDuration::from_secs(10 * YEAR);
const SUCCEEDED_AFTER: SignedDuration = SignedDuration::from_secs(7 * YEAR);
const SIGNS_AFTER: SignedDuration = SignedDuration::from_secs(YEAR);
/// A certificate is valid from so long before it is made, for the machines whose clocks are behind.
const SKEW: SignedDuration = SignedDuration::from_hours(1);
const FILE: &str = "authorities.json";

#[derive(Deserialize, Serialize)]
struct Authority {
    name: String,
    made: Timestamp,
    certificate: String,
    key: String,
}

pub struct Issuer {
    /// Oldest first, and never empty.
    authorities: Vec<Authority>,
    lifetime: SignedDuration,
    now: Timestamp,
}

impl Issuer {
    /// Carries on from the authority's Secret, if there is one. `lifetime` is each certificate's.
    pub fn new(old: &Files, owner: &str, lifetime: SignedDuration, now: Timestamp) -> Result<Self> {
        let mut authorities: Vec<Authority> = match old.is_empty() {
            true => Vec::new(),
            // The parser's own error may quote a key.
            false => {
                serde_json::from_str(file(old, FILE)).ok().context("its contents are damaged")?
            }
        };
        authorities.retain(|authority| now < authority.made + LIFETIME);
        if authorities.last().is_none_or(|newest| now >= newest.made + SUCCEEDED_AFTER) {
            let (name, key) = (format!("Toji {owner} {}", now.as_second()), KeyPair::generate()?);
            let certificate = authority_params(&name, now).self_signed(&key)?.pem();
            authorities.push(Authority { name, made: now, certificate, key: key.serialize_pem() });
        }
        Ok(Self { authorities, lifetime, now })
    }

    /// What the authority's Secret should hold.
    pub fn files(&self) -> Files {
        let json = serde_json::to_string(&self.authorities).expect("plain data always encodes");
        [(FILE.into(), json), ("ca.crt".into(), self.trusted())].into()
    }

    pub fn trusted(&self) -> String {
        self.authorities.iter().map(|authority| authority.certificate.as_str()).collect()
    }

    /// The files `STEM.crt`, `STEM.key` and `STEM.renewal`. They are those of `old` until two thirds
    /// of their life have passed, or they would now be made differently.
    pub fn certificate(
        &self,
        old: &Files,
        stem: &str,
        names: &[String],
        uses: &[ExtendedKeyUsagePurpose],
    ) -> Result<Files> {
        let known = self.authorities.iter().rfind(|each| self.now >= each.made + SIGNS_AFTER);
        let signer = known.unwrap_or(&self.authorities[0]);
        let terms = format!("{names:?} {} {}", self.lifetime, signer.certificate);
        let terms = format!("{:016x}", xxh3_64(terms.as_bytes()));
        let keys = ["crt", "key", "renewal"].map(|ending| format!("{stem}.{ending}"));
        let mut contents = keys.each_ref().map(|key| file(old, key).to_owned());

        let is_fresh = contents[2].split_once(' ').is_some_and(|(due, issued_on)| {
            issued_on == terms && due.parse().is_ok_and(|due: Timestamp| self.now < due)
        });
        if !is_fresh || contents.contains(&String::new()) {
            let mut params = params(&names[0], self.now, self.lifetime);
            params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages = uses.into();
            params.use_authority_key_identifier_extension = true;
            let signing_key = KeyPair::from_pem(&signer.key)?;
            let issuer =
                rcgen::Issuer::new(authority_params(&signer.name, signer.made), signing_key);
            let (key, due) = (KeyPair::generate()?, self.now + self.lifetime * 2 / 3);
            let certificate = params.signed_by(&key, &issuer)?.pem();
            contents = [certificate, key.serialize_pem(), format!("{due} {terms}")];
        }
        Ok(keys.into_iter().zip(contents).collect())
    }
}

fn authority_params(name: &str, made: Timestamp) -> CertificateParams {
    let mut params = params(name, made, LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn params(name: &str, made: Timestamp, lifetime: SignedDuration) -> CertificateParams {
    const LONGEST_COMMON_NAME: usize = 64;
    let time = |at: Timestamp| (UNIX_EPOCH + Duration::from_secs(at.as_second() as u64)).into();
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (time(made - SKEW), time(made + lifetime));
    params.distinguished_name = DistinguishedName::new();
    let ending = &name[name.len().saturating_sub(LONGEST_COMMON_NAME)..];
    params.distinguished_name.push(DnType::CommonName, ending);
    params
}
