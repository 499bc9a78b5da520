use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
};
use serde_json::json;
use toji_operator::security::{Contents, Files, Issuer};

use crate::scenario::Scenario;

const DAY: SignedDuration = SignedDuration::from_hours(24);

fn day(number: i32) -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap() + DAY * number
}

fn contents<'a>(scenario: &'a Scenario, authority: &Files, today: i32) -> Contents<'a> {
    let issuer = Issuer::new(authority, "game", DAY * 90, day(today)).unwrap();
    Contents { instance: &scenario.instance, issuer, given: Files::new() }
}

fn serves(certificate: &str, trusted: &str, name: &str, today: i32) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted.as_bytes()).flatten());
    let verifier =
        WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into());
    let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap();
    let now = UnixTime::since_unix_epoch(day(today).as_duration().unsigned_abs());
    let name = name.try_into().unwrap();
    verifier.build().unwrap().verify_server_cert(&certificate, &[], &name, &[], now).is_ok()
}

#[test]
fn the_certificate_covers_the_service_localhost_and_the_names_in_the_spec() {
    let scenario =
        Scenario::new(1000).edit(json!({"security": {"names": ["db.example", "10.0.0.7"]}}));
    let contents = contents(&scenario, &Files::new(), 0);
    let client = contents.client(&Files::new()).unwrap();
    let pods = contents.pods(&Files::new(), &client, &[]).unwrap();
    let names = "game game.arcade game.arcade.svc game.arcade.svc.cluster.local localhost 127.0.0.1 db.example 10.0.0.7";
    for name in names.split(' ') {
        assert!(serves(&pods["api.crt"], &client["ca.crt"], name, 0), "{name}");
    }
    assert!(!serves(&pods["api.crt"], &client["ca.crt"], "game-peers.arcade.svc", 0));
    assert!(serves(&pods["peer.crt"], &pods["peer-ca.crt"], "game-peers.arcade.svc", 0));
    assert_eq!(client["endpoint"], "game.arcade.svc:9010");
}

#[test]
fn for_twenty_five_years_each_certificate_is_valid_even_to_a_client_whose_copy_is_months_old() {
    let scenario = Scenario::new(1000);
    let (mut authority, mut pods, mut trusted) = (Files::new(), Files::new(), Vec::new());
    let mut renewals = 0;
    for month in 0..25 * 12 {
        let (today, contents) = (month * 30, contents(&scenario, &authority, month * 30));
        let new = contents.pods(&pods, &Files::new(), &[]).unwrap();
        renewals += i32::from(new != pods);
        (authority, pods) = (contents.issuer.files(), new);
        trusted.push(pods["ca.crt"].clone());
        let old_copy = &trusted[trusted.len().saturating_sub(10)];
        assert!(serves(&pods["api.crt"], old_copy, "game", today + 30), "month {month}");
    }
    assert!((150..160).contains(&renewals), "every 60 days, and not {renewals} times");
    assert!(!serves(&pods["api.crt"], &trusted[0], "game", 25 * 360));
}

#[test]
fn a_clients_token_outlasts_its_certificates() {
    let scenario = Scenario::new(1000);
    let first = contents(&scenario, &Files::new(), 0);
    let old = first.client(&Files::new()).unwrap();
    let new = contents(&scenario, &first.issuer.files(), 61).client(&old).unwrap();
    assert_eq!(new["token"], old["token"]);
    assert_ne!(new["tls.key"], old["tls.key"]);
    assert_ne!(first.client(&Files::new()).unwrap()["token"], old["token"]);
}

#[test]
fn a_given_secret_is_checked_and_a_bad_one_leaves_the_last_good_one_in_use() {
    let scenario = Scenario::new(1000);
    let theirs = Issuer::new(&Files::new(), "theirs", DAY, day(0)).unwrap();
    let secret = |name: &str| {
        let uses = [ServerAuth, ClientAuth];
        let mut files = theirs.certificate(&Files::new(), "tls", &[name.into()], &uses).unwrap();
        files.insert("ca.crt".into(), theirs.trusted());
        files
    };
    let (mut first, good) =
        (contents(&scenario, &Files::new(), 0), secret("game-peers.arcade.svc"));
    let mut mismatched = good.clone();
    mismatched.insert("tls.key".into(), secret("other")["tls.key"].clone());
    for (bad, expected) in [
        (Files::new(), "holds no certificate"),
        (mismatched, "does not fit"),
        (secret("other"), "must be game-peers.arcade.svc"),
    ] {
        assert!(first.give_peer(&bad).unwrap_err().to_string().contains(expected));
    }
    first.give_peer(&good).unwrap();
    first.give_api(&secret("db.example")).unwrap();
    let pods = first.pods(&Files::new(), &Files::new(), &[]).unwrap();
    assert!(serves(&pods["given.crt"], &pods["ca.crt"], "db.example", 0));
    assert_eq!((&pods["peer.crt"], &pods["peer-ca.crt"]), (&good["tls.crt"], &good["ca.crt"]));

    let mut later = contents(&scenario, &first.issuer.files(), 0);
    ["given", "peer"].iter().for_each(|stem| later.keep_given(&pods, stem));
    assert_eq!(later.pods(&pods, &Files::new(), &[]).unwrap(), pods);
}
