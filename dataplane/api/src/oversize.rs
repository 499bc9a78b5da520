//! Requests that are too large to be received.
//!
//! Tonic refuses them from their length alone, which is prompt. But it names no limit of ours, and
//! for a compressed one it says RESOURCE_EXHAUSTED, on which a client sends the request again.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use toji_database::limits;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{Request, Response};
use tonic::server::NamedService;

use crate::status::to_status;
use crate::{Api, MAX_ADMIN_BYTES};

const REFUSALS: [&str; 2] =
    ["Error, decoded message length too large", "Error decompressing: size limit"];

/// A service that answers such a request with the limit that it is past.
#[derive(Clone)]
pub struct Explained<S> {
    api: Api,
    service: S,
    /// Sets the most that the service will receive.
    limited: fn(S, usize) -> S,
}

pub struct Answer<F> {
    answer: F,
    /// Set for a commit, whose limit depends on the pod.
    api: Option<Api>,
}

impl<S> Explained<S> {
    pub(crate) fn new(api: &Api, service: S, limited: fn(S, usize) -> S) -> Self {
        Self { api: api.clone(), service: limited(service, MAX_ADMIN_BYTES), limited }
    }
}

impl<S: NamedService> NamedService for Explained<S> {
    const NAME: &str = S::NAME;
}

impl<B, S: Clone + Service<Request<B>, Response = Response<Body>, Future: Unpin>>
    Service<Request<B>> for Explained<S>
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Answer<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let path = request.uri().path();
        if !path.ends_with("/Commit") && !path.ends_with("/BatchWrite") {
            return Answer { api: None, answer: self.service.call(request) };
        }
        // The pod's memory can change while a connection lasts.
        let mut service = (self.limited)(self.service.clone(), self.api.max_request_bytes());
        Answer { api: Some(self.api.clone()), answer: service.call(request) }
    }
}

impl<E, F: Future<Output = Result<Response<Body>, E>> + Unpin> Future for Answer<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let is_refusal =
            |status: &Status| REFUSALS.iter().any(|words| status.message().starts_with(words));
        self.answer.poll_unpin(context).map_ok(|response| {
            if !response.extensions().get().is_some_and(is_refusal) {
                return response;
            }
            let error = match &self.api {
                Some(api) => api.databases.commit_too_large(),
                None => limits::REQUEST_BYTES.exceeded(),
            };
            to_status(error).into_http()
        })
    }
}
