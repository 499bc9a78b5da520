//! The web console. Any pod serves it, for the whole instance.
//!
//! The pages are the plain JavaScript under `assets/`, and start at `main.js`. They run SQL and list
//! operations through the REST API, and get the rest from `/console/api/`: `heat_map` and `advice`
//! for the Key Visualizer, and `views` for the other pages.
//!
//! Invariants:
//! - The assets hold no data, and are open to all. Any data needs a credential that may read it.
//! - A page writes data only as text, and its policy lets the browser run no other script.

mod advice;
mod assets;
mod axis;
mod cures;
mod heat_map;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use assets::assets;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::Value;
use toji_api::{Credential, refusal, refuse_other_origins, to_status};
use toji_database::{Bound, Code, Database, Databases, Error, Result};
use toji_env::Env;
use toji_statistics::Interval;

struct Console {
    env: Env,
    databases: Databases,
    /// Held while a heat map is made, which takes some memory.
    drawing: tokio::sync::Mutex<()>,
}

/// The routes that give data. A request's credential, if it needs one, must have been attached.
pub fn router(env: Env, databases: Databases) -> Router {
    let console = Arc::new(Console { env, databases, drawing: Default::default() });
    Router::new().route("/console/api/{view}", get(answer)).with_state(console)
}

async fn answer(
    State(console): State<Arc<Console>>,
    Path(view): Path<String>,
    request: Parts,
) -> Response {
    let headers = [(CONTENT_TYPE, "application/json; charset=utf-8"), (CACHE_CONTROL, "no-store")];
    match console.view(&view, &request).await {
        Ok(json) => (headers, json.to_string()).into_response(),
        Err(error) => refusal(to_status(error)),
    }
}

/// Who asks, and with which parameters.
struct Asking {
    credential: Option<Arc<Credential>>,
    parameters: BTreeMap<String, String>,
}

impl Asking {
    fn may_read(&self, database: Option<&str>) -> Result<()> {
        let allowed = self.credential.as_ref().map_or(Ok(()), |own| own.may_read(database));
        allowed.map_err(|refusal| Error::new(Code::PermissionDenied, refusal.message()))
    }

    fn parameter(&self, name: &str) -> Result<&str> {
        let missing = || Error::invalid(format!("The parameter `{name}` is missing"));
        self.parameters.get(name).map(String::as_str).ok_or_else(missing)
    }

    /// How far back to look, and the finest interval that is kept for so long.
    fn window(&self) -> Result<(Duration, Interval)> {
        let minutes =
            self.parameter("minutes")?.parse().ok().filter(|own| (1..=1440).contains(own));
        let minutes = minutes.ok_or_else(|| Error::invalid("`minutes` must be from 1 to 1440"))?;
        let window = Duration::from_mins(minutes);
        let is_recent = window <= Interval::Minute.kept();
        Ok((window, if is_recent { Interval::Minute } else { Interval::TenMinutes }))
    }
}

impl Console {
    async fn view(&self, view: &str, request: &Parts) -> Result<Value> {
        refuse_other_origins(request)?;
        let query = request.uri.query().unwrap_or_default().as_bytes();
        let asking = Asking {
            credential: Credential::of(&request.extensions).cloned(),
            parameters: form_urlencoded::parse(query).into_owned().collect(),
        };
        match view {
            "instance" => self.instance(&asking).await,
            "nodes" => self.nodes(&asking).await,
            "schema" => self.schema(&asking).await,
            "top" => self.top(&asking).await,
            "heat" => self.heat_map(&asking).await,
            _ => Err(Error::not_found(format!("The console has no view named {view}"))),
        }
    }

    async fn open(&self, asking: &Asking, name: &str) -> Result<Arc<Database>> {
        asking.may_read(Some(name))?;
        Ok(self.databases.snapshot(name, Bound::Strong).await?.database)
    }
}

fn unavailable(cause: toji_statistics::Error) -> Error {
    Error::new(Code::Unavailable, format!("The statistics cannot be read: {cause}"))
}
