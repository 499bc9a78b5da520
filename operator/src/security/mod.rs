//! An instance's certificates and credentials, which live in Secrets.
//!
//! | Secret | holds |
//! | --- | --- |
//! | `NAME-ca` | the certificate authority (`authority`) |
//! | `NAME-pods` | all that the pods mount, with copies of any Secrets that the user gave |
//! | `NAME-client` | an administrator's credential |
//! | `CREDENTIAL-credential` | that of a `Credential` resource |
//!
//! `contents` says, as pure functions, what each should hold given what it holds now, and `secrets`
//! reads and writes them. A client's token is its whole identity: the name in its certificate is
//! derived from it. So deleting a client's Secret revokes it, and it is then issued anew.

mod authority;
mod contents;
pub mod credential;
mod secrets;

use std::collections::BTreeMap;

pub use authority::Issuer;
pub use contents::{Contents, Grant, digest};
pub use secrets::{Outcome, peer_identity, synchronize};

/// A Secret's data.
pub type Files = BTreeMap<String, String>;

/// The flags of `toji serve` that name a file of the pods' Secret.
pub const SERVER_FLAGS: [(&str, &str); 6] = [
    ("tls-cert", "given.crt"),
    ("tls-key", "given.key"),
    ("tls-cert", "api.crt"),
    ("tls-key", "api.key"),
    ("client-ca", "ca.crt"),
    ("access", "access.json"),
];
/// The variables that do, which `toji status` reads too.
pub const PEER_VARIABLES: [(&str, &str); 3] = [
    ("TOJI_PEER_CERT", "peer.crt"),
    ("TOJI_PEER_KEY", "peer.key"),
    ("TOJI_PEER_CA", "peer-ca.crt"),
];
/// These make `toji sql` in a pod an administrator.
pub const CLIENT_VARIABLES: [(&str, &str); 3] =
    [("TOJI_CERT", "admin.crt"), ("TOJI_KEY", "admin.key"), ("TOJI_CA", "ca.crt")];

pub fn authority_secret(instance: &str) -> String {
    format!("{instance}-ca")
}

pub fn pods_secret(instance: &str) -> String {
    format!("{instance}-pods")
}

pub fn client_secret(instance: &str) -> String {
    format!("{instance}-client")
}

fn file<'a>(files: &'a Files, name: &str) -> &'a str {
    files.get(name).map_or("", String::as_str)
}
