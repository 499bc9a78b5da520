//! The pages' files, which are compiled into the program.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// With trusted types and no policy for them, the browser refuses to take any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)+) => { [$(($name, include_str!(concat!("../assets/", $name)))),+] };
}

pub fn assets<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "index.html" "icon.svg" "style.css" "main.js" "api.js" "dom.js" "format.js" "login.js"
        "keys.js" "heat-map.js" "heat-paint.js" "nodes.js" "schema.js" "top.js" "operations.js"
        "sql.js"
    };
    files.into_iter().fold(Router::new(), |router, (name, contents)| {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/console/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/console/{name}"), "image/svg+xml"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(&path, get((headers, contents)))
    })
}
