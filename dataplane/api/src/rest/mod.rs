//! The API as JSON over HTTP. Each request becomes a gRPC call to the same services, in process.

mod codec;
mod routes;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use prost::Message;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, SerializeOptions};
use routes::Route;
use serde_json::{Value, json};
use toji_database::{Code, Error, Result};
use toji_proto::google::rpc;
use tonic::Status;
use tonic::service::Routes;

use crate::access::{Credential, Gate};
use crate::admission::weight;
use crate::json::to_json;
use crate::status::to_status;
use crate::{Api, MAX_MESSAGE_BYTES};

/// Passed on to the services.
const HEADERS: [&str; 1] = ["x-goog-spanner-request-id"];

pub fn router(services: Routes, api: Api) -> axum::Router {
    let handler = axum::routing::any(handle).with_state((services, api));
    axum::Router::new().route("/v1/{*path}", handler)
}

async fn handle(State((services, api)): State<(Routes, Api)>, request: Request) -> Response {
    call(services, request, &api).await.map_or_else(refusal, |body| respond(StatusCode::OK, body))
}

/// An error in its REST form.
pub fn refusal(status: Status) -> Response {
    respond(describe(status.code()).0, error_json(&status).to_string().into())
}

fn respond(status: StatusCode, body: Body) -> Response {
    (status, [(CONTENT_TYPE, "application/json; charset=utf-8")], body).into_response()
}

async fn call(services: Routes, request: Request, api: &Api) -> Result<Body, Status> {
    let (head, body) = request.into_parts();
    let (route, message) = read_request(&head, body, api).await.map_err(to_status)?;
    let mut request = tonic::Request::new(message);
    let headers = HEADERS
        .iter()
        .filter_map(|&name| Some((name.try_into().ok()?, head.headers.get(name)?.clone())));
    *request.metadata_mut() = tonic::metadata::MetadataMap::from_headers(headers.collect());
    // The caller's credential is among these.
    *request.extensions_mut() = head.extensions.clone();

    let method = &route.method;
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
    let path = path.try_into().expect("a method's name is a valid path");
    let mut client =
        tonic::client::Grpc::new(services).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut answers =
        client.server_streaming(request, path, codec::Dynamic(method.output())).await?.into_inner();
    // Google's generated clients ask for numbers, so that they can read values newer than they are.
    let numbers =
        query(&head).any(|(name, value)| name == "$alt" && value.contains("enum-encoding=int"));
    let options = SerializeOptions::new().use_enum_numbers(numbers);
    let print = move |message: DynamicMessage| {
        let json = message.serialize_with_options(serde_json::value::Serializer, &options);
        json.map_err(|error| Status::internal(error.to_string()))
    };
    if !method.is_server_streaming() {
        let answer = answers
            .message()
            .await?
            .ok_or_else(|| Status::internal("The method gave no answer"))?;
        let text = print(answer)?.to_string();
        drop(answers);
        return Ok(api.admission.hold_result(text.into()).map_err(to_status)?.into());
    }
    let revoked = Box::pin(async move { Gate::until_revoked(&head.extensions).await });
    let answers = stream::unfold(Some((answers, revoked)), async |state| {
        let (mut answers, mut revoked) = state?;
        let answer = tokio::select! {
            biased;
            () = &mut revoked => Err(Status::unauthenticated("The credential has been revoked")),
            answer = answers.next() => answer?,
        };
        let rest = answer.is_ok().then_some((answers, revoked));
        Some((answer, rest))
    });
    // A stream is one JSON array. An error that comes too late for the status line is its last element.
    let elements = answers.enumerate().map(move |(index, answer)| {
        let json = answer.and_then(&print).unwrap_or_else(|status| error_json(&status));
        format!("{}{json}", if index == 0 { "" } else { ",\n" })
    });
    let text = stream::iter(["[".into()]).chain(elements).chain(stream::iter(["]".into()]));
    Ok(Body::from_stream(text.map(Ok::<String, Status>)))
}

async fn read_request(
    head: &Parts,
    body: Body,
    api: &Api,
) -> Result<(&'static Route, DynamicMessage)> {
    refuse_other_origins(head)?;
    let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let (route, name) = Route::find(head.method.as_str(), &path).ok_or_else(|| {
        Error::not_found(format!("No method is served at {} {path}", head.method))
    })?;
    let (max_bytes, admission) = (api.max_request_bytes(), &api.admission);
    let length =
        body.size_hint().upper().map_or(max_bytes, |length| max_bytes.min(length as usize));
    let arriving = admission.charge_request(length)?;
    let body = to_bytes(body, max_bytes).await.map_err(|error| {
        let most = max_bytes >> 20;
        Error::invalid(format!(
            "Cannot read the request, of which this pod takes {most} MiB: {error}"
        ))
    })?;
    drop(arriving);
    let _parsing = admission.charge_request(weight::of_json(&body))?;
    let invalid =
        |error: serde_json::Error| Error::invalid(format!("Invalid JSON payload: {error}"));
    let given =
        if body.is_empty() { json!({}) } else { serde_json::from_slice(&body).map_err(invalid)? };

    let (input, mut json) = (route.method.input(), json!({}));
    match route.body.as_str() {
        "*" => json = given,
        "" => {}
        field => set_field(&mut json, &input, field, given)?,
    }
    for (name, value) in query(head).filter(|(name, _)| !is_about_transport(name)) {
        set_field(&mut json, &input, &name, value.into())?;
    }
    set_field(&mut json, &input, &route.variable, name.into())?;
    Ok((route, DynamicMessage::deserialize(input, json).map_err(invalid)?))
}

fn query(head: &Parts) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
}

fn is_about_transport(parameter: &str) -> bool {
    parameter.starts_with('$') || matches!(parameter, "alt" | "prettyPrint")
}

/// A browser lets any page send a request here, and says so in one of these headers.
pub fn refuse_other_origins(head: &Parts) -> Result<()> {
    let headers = &head.headers;
    let text = |name| headers.get::<&str>(name).map(|value| value.to_str().unwrap_or("unreadable"));
    let origin = text(ORIGIN.as_str())
        .map(|origin| origin.split_once("://").map_or(origin, |(_, host)| host));
    let is_own = origin.is_none_or(|origin| Some(origin) == text(HOST.as_str()))
        && text("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
    // A page can point its own name at this server, but it cannot take an address or `localhost`.
    // Nor could it get through TLS under that name.
    let is_from_page = origin.is_some() || text("sec-fetch-site").is_some();
    let is_true_name =
        Credential::of(&head.extensions).is_some() || text(HOST.as_str()).is_some_and(is_address);
    if is_own && (!is_from_page || is_true_name) {
        return Ok(());
    }
    let message =
        "A browser may call this API only from the server's own origin, by address or as localhost";
    Err(Error::new(Code::PermissionDenied, message))
}

/// Whether a `Host` header is an IP address or `localhost`.
pub fn is_address(host: &str) -> bool {
    let authority = host.parse::<axum::http::uri::Authority>();
    authority.is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<std::net::IpAddr>().is_ok()
    })
}

/// Sets the field at a dotted path, whose parts may have either of their spellings.
fn set_field(
    json: &mut Value,
    message: &MessageDescriptor,
    path: &str,
    value: Value,
) -> Result<()> {
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let field = message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name));
    let field =
        field.ok_or_else(|| Error::invalid(format!("{} has no field {name}", message.name())))?;
    let object = json
        .as_object_mut()
        .ok_or_else(|| Error::invalid(format!("A {} must be a JSON object", message.name())))?;
    let earlier = object.remove(field.name());
    let slot = object.entry(field.json_name()).or_insert(earlier.unwrap_or_else(|| json!({})));
    match (rest, field.kind(), value) {
        (Some(rest), Kind::Message(inner), value) => return set_field(slot, &inner, rest, value),
        (Some(_), ..) => return Err(Error::invalid(format!("The field {name} has no fields"))),
        (None, Kind::Bool, Value::String(text)) => {
            *slot = text.parse::<bool>().map_or(text.into(), Value::Bool)
        }
        (None, Kind::Message(inner), Value::String(text)) if inner.name() == "FieldMask" => {
            *slot = camel_case(&text).into()
        }
        (None, _, value) => *slot = value,
    }
    Ok(())
}

/// Tools spell the paths of a field mask either way, and JSON's rules allow only this one.
fn camel_case(paths: &str) -> String {
    let mut words = paths.split('_');
    let first = words.next().unwrap_or_default().chars();
    let capitalised = words.flat_map(|word| {
        word.char_indices().map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c })
    });
    first.chain(capitalised).collect()
}

fn error_json(status: &Status) -> Value {
    let (http, name) = describe(status.code());
    let mut error = json!({"code": http.as_u16(), "message": status.message(), "status": name});
    if let Some(details) = rpc::Status::decode(status.details())
        .ok()
        .and_then(|full| to_json(&full, &SerializeOptions::new()).get("details").cloned())
    {
        error["details"] = details;
    }
    json!({ "error": error })
}

pub(crate) fn code_name(code: tonic::Code) -> &'static str {
    describe(code).1
}

/// The HTTP status and the name of a code, as `google.rpc.Code` gives them.
fn describe(code: tonic::Code) -> (StatusCode, &'static str) {
    use tonic::Code::*;
    let (http, name) = match code {
        Ok => (200, "OK"),
        Cancelled => (499, "CANCELLED"),
        Unknown => (500, "UNKNOWN"),
        InvalidArgument => (400, "INVALID_ARGUMENT"),
        DeadlineExceeded => (504, "DEADLINE_EXCEEDED"),
        NotFound => (404, "NOT_FOUND"),
        AlreadyExists => (409, "ALREADY_EXISTS"),
        PermissionDenied => (403, "PERMISSION_DENIED"),
        ResourceExhausted => (429, "RESOURCE_EXHAUSTED"),
        FailedPrecondition => (400, "FAILED_PRECONDITION"),
        Aborted => (409, "ABORTED"),
        OutOfRange => (400, "OUT_OF_RANGE"),
        Unimplemented => (501, "UNIMPLEMENTED"),
        Internal => (500, "INTERNAL"),
        Unavailable => (503, "UNAVAILABLE"),
        DataLoss => (500, "DATA_LOSS"),
        Unauthenticated => (401, "UNAUTHENTICATED"),
    };
    (StatusCode::from_u16(http).expect("each has three digits"), name)
}
