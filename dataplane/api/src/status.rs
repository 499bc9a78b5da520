//! Errors as gRPC statuses, with the details that clients act on.

use prost::{Message, Name};
use prost_types::Any;
use toji_database::names::{DATABASE, INSTANCE, SESSION};
use toji_database::{Code, Error, Result};
use toji_proto::google::rpc::{self, ResourceInfo, RetryInfo};
use toji_proto::google::spanner::admin::database::v1::Database;
use toji_proto::google::spanner::admin::instance::v1::Instance;
use toji_proto::google::spanner::v1::Session;
use tonic::metadata::{MetadataKey, MetadataMap, MetadataValue};
use tonic::{Response, Status};

/// The message travels twice in the trailers, once escaped, and clients take 8 KiB of those.
const MAX_MESSAGE_BYTES: usize = 1024;

pub type Reply<T> = Result<Response<T>, Status>;

pub fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(to_status)
}

pub fn any(message: &impl Name) -> Any {
    Any::from_msg(message).expect("a vector has room for any message")
}

/// The form for an error that is part of a response.
pub fn to_proto(error: &Error) -> rpc::Status {
    let mut message = error.message.clone();
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES - 3));
        message.push_str("...");
    }
    rpc::Status { code: error.code as i32, message, details: detail(error).into_iter().collect() }
}

/// Clients differ in where they look for a detail, so it goes both in the status and by itself.
pub fn to_status(error: Error) -> Status {
    let status = to_proto(&error);
    let Some(detail) = status.details.first() else {
        return Status::new(status.code.into(), status.message);
    };
    let key = format!("{}-bin", toji_database::names::id(&detail.type_url).to_lowercase());
    let key = MetadataKey::from_bytes(key.as_bytes()).expect("a message's name is a valid key");
    let mut trailers = MetadataMap::new();
    trailers.insert_bin(key, MetadataValue::from_bytes(&detail.value));
    let details = status.encode_to_vec().into();
    Status::with_details_and_metadata(status.code.into(), status.message, details, trailers)
}

fn detail(error: &Error) -> Option<Any> {
    match error.code {
        // Without this, clients sleep for seconds. The wait is short because a retry keeps its
        // priority, and queues behind whoever won.
        Code::Aborted => {
            let retry_delay = Some(prost_types::Duration { seconds: 0, nanos: 1_000_000 });
            Some(any(&RetryInfo { retry_delay }))
        }
        Code::NotFound => {
            let kinds = [
                (SESSION, Session::type_url()),
                (DATABASE, Database::type_url()),
                (INSTANCE, Instance::type_url()),
            ];
            kinds.into_iter().find_map(|(kind, resource_type)| {
                let resource_name = kind.missing_in(error)?.into();
                Some(any(&ResourceInfo { resource_type, resource_name, ..Default::default() }))
            })
        }
        _ => None,
    }
}

/// What another pod answered. A connection that failed is `Unavailable`, whatever tonic calls it.
pub fn from_status(status: Status) -> Error {
    use Code::*;
    let codes = [
        Unknown,
        InvalidArgument,
        DeadlineExceeded,
        NotFound,
        AlreadyExists,
        PermissionDenied,
        ResourceExhausted,
        FailedPrecondition,
        Aborted,
        OutOfRange,
        Unimplemented,
        Internal,
        DataLoss,
        Unauthenticated,
    ];
    let was_answered = std::error::Error::source(&status).is_none();
    let code = codes.into_iter().find(|code| was_answered && *code as i32 == status.code() as i32);
    Error::new(code.unwrap_or(Unavailable), status.message())
}

/// Methods of a service that answer UNIMPLEMENTED, in the form that `async_trait` gives them.
macro_rules! unimplemented_methods {
    ($($feature:literal: $($method:ident($request:ty) -> $response:ty),+;)+) => {$($(
        fn $method<'a, 'b>(
            &'a self,
            _: tonic::Request<$request>,
        ) -> futures::future::BoxFuture<'b, crate::status::Reply<$response>>
        where
            'a: 'b,
        {
            Box::pin(async { crate::status::reply(Err(toji_database::Error::unimplemented($feature))) })
        }
    )+)+};
}
pub(crate) use unimplemented_methods;
