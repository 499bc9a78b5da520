//! Which method an HTTP request is for, by the `google.api.http` options in the protos.

use std::sync::LazyLock;

use prost_reflect::MethodDescriptor;
use toji_proto::google::api::HttpRule;
use toji_proto::google::api::http_rule::Pattern;

use crate::json::{POOL, SERVICES};

pub struct Route {
    pub method: MethodDescriptor,
    /// The field that the body fills: all of the request if it is `*`, and nothing if it is empty.
    pub body: String,
    /// The field that the path fills.
    pub variable: String,
    verb: &'static str,
    /// The path is `/v1/`, then segments that fit `segments`, then `suffix`.
    segments: Vec<String>,
    suffix: String,
}

/// The rules in the protos for `Operations` are placeholders that each API replaces.
const OPERATION_OWNERS: [&str; 2] =
    ["projects/*/instances/*", "projects/*/instances/*/databases/*"];

static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let option = POOL.get_extension_by_name("google.api.http").expect("the protos import it");
    let services = SERVICES.iter().filter_map(|name| POOL.get_service_by_name(name));
    let mut routes = Vec::new();
    for method in services.flat_map(|service| service.methods().collect::<Vec<_>>()) {
        let rule =
            method.options().get_extension(&option).as_message().map(|rule| rule.transcode_to());
        let Some(Ok::<HttpRule, _>(rule)) = rule else { continue };
        for rule in std::iter::once(&rule).chain(&rule.additional_bindings) {
            let (verb, template) = match &rule.pattern {
                Some(Pattern::Get(template)) => ("GET", template),
                Some(Pattern::Post(template)) => ("POST", template),
                Some(Pattern::Patch(template)) => ("PATCH", template),
                Some(Pattern::Delete(template)) => ("DELETE", template),
                _ => continue,
            };
            let owned = |owner| {
                template.replace("=operations", &format!("={owner}/operations")).replace("**", "*")
            };
            let templates = match template.contains("=operations") {
                true => OPERATION_OWNERS.map(owned).to_vec(),
                false => vec![template.clone()],
            };
            routes.extend(
                templates
                    .iter()
                    .filter_map(|template| Route::new(&method, verb, template, &rule.body)),
            );
        }
    }
    routes
});

impl Route {
    fn new(
        method: &MethodDescriptor,
        verb: &'static str,
        template: &str,
        body: &str,
    ) -> Option<Self> {
        let (variable, rest) = template.strip_prefix("/v1/{")?.split_once('=')?;
        let (segments, suffix) = rest.split_once('}')?;
        let segments = segments.split('/').map(String::from).collect();
        Some(Self {
            method: method.clone(),
            body: body.into(),
            variable: variable.into(),
            verb,
            segments,
            suffix: suffix.into(),
        })
    }

    /// The route for a request, and the value of its variable. A colon in a project's id is not a verb.
    pub fn find<'a>(verb: &str, path: &'a str) -> Option<(&'static Self, &'a str)> {
        let matches = ROUTES.iter().filter(|route| route.verb == verb).filter_map(|route| {
            let value = path.strip_prefix("/v1/")?.strip_suffix(&route.suffix)?;
            let fits = |(segment, wanted): (&str, &String)| wanted == "*" || wanted == segment;
            let is_match = value.split('/').count() == route.segments.len()
                && value.split('/').zip(&route.segments).all(fits);
            is_match.then_some((route, value))
        });
        matches.max_by_key(|(route, _)| route.suffix.len())
    }
}
