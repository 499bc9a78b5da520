//! The `Credential` resource. These comments are what `kubectl explain` shows.
//!
//! Each is issued by the passes over its Instance. The controller here only says when there is none.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    Api, Client, CustomResource, KubeSchema, ResourceExt,
    runtime::{Controller, controller::Action},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    conditions::{self, Cause, Conditions},
    instance::Instance,
    passes::{self, Scope},
};

/// Who may do what.
#[derive(CustomResource, KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "toji.dev",
    version = "v1alpha1",
    kind = "Credential",
    namespaced,
    category = "toji",
    status = "CredentialStatus",
    doc = "An application's access to a Toji Instance. Its certificate and token are written to the Secret NAME-credential, and deleting it revokes them.",
    printcolumn(name = "Instance", type_ = "string", json_path = ".spec.instance"),
    printcolumn(name = "Role", type_ = "string", json_path = ".spec.role"),
    printcolumn(name = "Databases", type_ = "string", json_path = ".spec.databases"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct CredentialSpec {
    /// An Instance in the same namespace.
    #[schemars(length(max = 50), regex(pattern = "^[a-z][-a-z0-9]*$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a credential cannot move"))]
    pub instance: String,
    /// ReadOnly reads and queries. ReadWrite also changes rows. Admin also creates, changes and drops
    /// the databases.
    pub role: Role,
    /// Names under projects/default/instances/default, full names, or * for all and for the
    /// instance itself.
    #[schemars(length(min = 1, max = 100))]
    #[schemars(inner(regex(
        pattern = r"^(\*|(projects/[-.:a-z0-9]{1,128}/instances/[-a-z0-9]{1,64}/databases/)?[a-z][-_a-z0-9]{1,29})$"
    )))]
    pub databases: Vec<String>,
    /// Issue nothing, and accept a certificate for this DNS name from the authority in the Instance's
    /// security.apiSecret.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9][-.a-z0-9]*$"))]
    pub certificate_name: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Role {
    ReadOnly,
    ReadWrite,
    Admin,
}

/// What the operator last saw.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct CredentialStatus {
    /// Ready: every pod that answers accepts it.
    pub conditions: Vec<Condition>,
}

impl Credential {
    pub(crate) async fn report(
        &self,
        client: &Client,
        verdict: Result<Cause, Cause>,
    ) -> kube::Result<()> {
        let previous = self.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let next =
            Conditions { previous, generation: self.metadata.generation, now: conditions::now() };
        let status = CredentialStatus { conditions: vec![next.next("Ready", verdict)] };
        let api = Api::namespaced(client.clone(), &self.namespace().unwrap_or_default());
        conditions::publish(&api, self, &status).await
    }
}

pub async fn control(scope: Scope) {
    let controller = Controller::new(scope.api::<Credential>(), Default::default());
    passes::run(controller, reconcile, scope.client).await;
}

async fn reconcile(credential: Arc<Credential>, client: Arc<Client>) -> kube::Result<Action> {
    let (namespace, name) = (credential.namespace().unwrap_or_default(), &credential.spec.instance);
    let instances = Api::<Instance>::namespaced((*client).clone(), &namespace);
    if instances.get_metadata_opt(name).await?.is_none() {
        let message = format!("the Instance {name} does not exist");
        credential.report(&client, Err(Cause::new("WaitingForInstance", message))).await?;
    }
    Ok(passes::again(true))
}
