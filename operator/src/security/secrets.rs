//! Brings an instance's Secrets up to date.

use anyhow::{Context, Result, anyhow};
use k8s_openapi::{ByteString, api::core::v1::Secret, jiff::SignedDuration};
use kube::{Api, Client, Resource, ResourceExt};

use super::{credential::*, *};
use crate::{
    conditions::{self, Cause},
    instance::{INSTANCE_LABEL, Instance, peer_domain},
    pod_channel::PeerIdentity,
};

#[derive(Default)]
pub struct Outcome {
    /// Of the files that the pods should have.
    pub digest: Option<u64>,
    pub problem: Option<Cause>,
    /// Each with why it is not among those files, if it is not.
    pub credentials: Vec<(Credential, Option<Cause>)>,
}

struct Secrets<'a> {
    api: Api<Secret>,
    instance: &'a Instance,
}

/// A Secret that is the instance's to write.
struct Own(Secret);

/// Fails only if Kubernetes cannot be reached, for that must not be taken for a revocation.
pub async fn synchronize(client: &Client, instance: &Instance) -> kube::Result<Outcome> {
    let namespace = instance.namespace().unwrap_or_default();
    let all = Api::<Credential>::namespaced(client.clone(), &namespace);
    let mut credentials = all.list(&Default::default()).await?.items;
    credentials.retain(|each| {
        each.spec.instance == instance.name_any() && each.meta().deletion_timestamp.is_none()
    });
    credentials.sort_by_key(ResourceExt::creation_timestamp);
    let credentials = credentials.into_iter().map(|credential| (credential, None)).collect();

    let mut outcome = Outcome { credentials, ..Default::default() };
    let secrets = Secrets { api: Api::namespaced(client.clone(), &namespace), instance };
    if !instance.spec.security.insecure
        && let Err(problem) = lasting(secrets.write_all(&mut outcome).await)?
    {
        outcome.problem = Some(problem);
    }
    Ok(outcome)
}

/// `None` if the pods have no usable Secret.
pub async fn peer_identity(
    client: &Client,
    instance: &Instance,
) -> kube::Result<Option<PeerIdentity>> {
    let api = Api::<Secret>::namespaced(client.clone(), &instance.namespace().unwrap_or_default());
    let files = files(&api.get_opt(&pods_secret(&instance.name_any())).await?.unwrap_or_default());
    let [chain, key, authorities] = PEER_VARIABLES.map(|(_, name)| file(&files, name));
    Ok(PeerIdentity::new(&peer_domain(instance), chain, key, authorities).ok())
}

/// Tells what someone must correct from what may work at the next try.
fn lasting<T>(result: Result<T>) -> kube::Result<Result<T, Cause>> {
    let error = match result {
        Ok(value) => return Ok(Ok(value)),
        Err(error) => error,
    };
    let message = format!("{error:#}");
    match error.downcast::<kube::Error>() {
        Ok(kube::Error::Api(refusal)) if matches!(refusal.code, 403 | 422) => {
            Ok(Err(Cause::new("RefusedByKubernetes", refusal.message)))
        }
        Ok(passing) => Err(passing),
        Err(_) => Ok(Err(Cause::new("InvalidSecret", message))),
    }
}

fn files(secret: &Secret) -> Files {
    // Without any byte order mark, as the pods read it, or they would never report the same digest.
    let text = |bytes: &ByteString| String::from_utf8_lossy(&bytes.0).replace('\u{feff}', "");
    secret.data.iter().flatten().map(|(name, bytes)| (name.clone(), text(bytes))).collect()
}

impl Secrets<'_> {
    async fn write_all(&self, outcome: &mut Outcome) -> Result<()> {
        let (instance, name) = (self.instance, self.instance.name_any());
        let security = &instance.spec.security;
        let authority = self.own(&authority_secret(&name), None).await?;
        let lifetime = SignedDuration::from_secs(security.certificate_seconds.into());
        let issuer = Issuer::new(&files(&authority.0), &name, lifetime, conditions::now())
            .with_context(|| format!("the Secret {}", authority_secret(&name)))?;
        self.write(authority, &issuer.files()).await?;

        let pods = self.own(&pods_secret(&name), None).await?;
        let mut contents = Contents { instance, issuer, given: Files::new() };
        type Give<'a> = fn(&mut Contents<'a>, &Files) -> Result<()>;
        let given: [(_, Give, _); 2] = [
            (&security.api_secret, Contents::give_api, "given"),
            (&security.peer_secret, Contents::give_peer, "peer"),
        ];
        for (secret, give, stem) in given {
            let Some(secret) = secret else { continue };
            let found = self.api.get_opt(secret).await?.context("it does not exist");
            let taken = found.and_then(|found| give(&mut contents, &files(&found)));
            if let Err(problem) = lasting(taken.with_context(|| format!("the Secret {secret}")))? {
                outcome.problem = Some(problem);
                contents.keep_given(&files(&pods.0), stem);
            }
        }

        let secret = client_secret(&name);
        let administrator = self.client(&contents, &secret, None).await?;
        let mut grants =
            vec![Grant::to_holder(&administrator, secret, Role::Admin, vec!["*".into()])];
        for (credential, problem) in &mut outcome.credentials {
            match lasting(self.grant(&contents, credential, &grants).await)? {
                Ok(grant) => grants.push(grant),
                Err(cause) => *problem = Some(cause),
            }
        }
        let new = contents.pods(&files(&pods.0), &administrator, &grants)?;
        self.write(pods, &new).await?;
        outcome.digest = Some(digest(&new));
        Ok(())
    }

    async fn grant(
        &self,
        contents: &Contents<'_>,
        credential: &Credential,
        others: &[Grant],
    ) -> Result<Grant> {
        let CredentialSpec { role, databases, certificate_name, .. } = credential.spec.clone();
        let name = credential.name_any();
        let grant = match certificate_name {
            Some(certificate_name) => {
                Grant { name, role, databases, certificate_name, token_sha256: None }
            }
            None => {
                let secret = format!("{name}-credential");
                let client = self.client(contents, &secret, Some(credential)).await?;
                Grant::to_holder(&client, name, role, databases)
            }
        };
        match others.iter().find(|other| other.certificate_name == grant.certificate_name) {
            Some(other) => Err(anyhow!("{} has the same identity", other.name)),
            None => Ok(grant),
        }
    }

    async fn client(
        &self,
        contents: &Contents<'_>,
        secret: &str,
        owner: Option<&Credential>,
    ) -> Result<Files> {
        let secret = self.own(secret, owner).await?;
        let new = contents.client(&files(&secret.0))?;
        self.write(secret, &new).await.map(|()| new)
    }

    /// A Secret that an earlier Credential of the same name left is not the new one's.
    async fn own(&self, name: &str, owner: Option<&Credential>) -> Result<Own> {
        let mut new = Secret::default();
        new.metadata.name = Some(name.into());
        new.labels_mut().insert(INSTANCE_LABEL.into(), self.instance.name_any());
        new.owner_references_mut().extend(owner.and_then(|owner| owner.controller_owner_ref(&())));
        let Some(found) = self.api.get_opt(name).await? else { return Ok(Own(new)) };
        let owned = |wanted| found.owner_references().contains(wanted);
        if found.labels().get(INSTANCE_LABEL) != new.labels().get(INSTANCE_LABEL)
            || !new.owner_references().iter().all(owned)
        {
            return Err(anyhow!("the Secret {name} belongs to something else"));
        }
        Ok(Own(found))
    }

    async fn write(&self, Own(mut secret): Own, new: &Files) -> Result<()> {
        if files(&secret) == *new {
            return Ok(());
        }
        let bytes = new.iter().map(|(name, text)| (name.clone(), ByteString(text.clone().into())));
        secret.data = Some(bytes.collect());
        let (name, params) = (secret.name_any(), Default::default());
        match secret.resource_version() {
            Some(_) => self.api.replace(&name, &params, &secret).await?,
            None => self.api.create(&params, &secret).await?,
        };
        tracing::info!(namespace = self.instance.namespace(), "wrote the Secret {name}");
        Ok(())
    }
}
