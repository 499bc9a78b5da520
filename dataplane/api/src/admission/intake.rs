//! Receives each request whole, and finds memory for it before it is decoded.

use std::convert::Infallible;
use std::io::Read;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body::Body as HttpBody;
use http_body_util::{BodyExt, Full};
use toji_database::{Code, Error, Result, limits};
use toji_env::Closer;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::request::Parts;
use tonic::codegen::http::{Request, Response};
use tonic::server::NamedService;

use super::outlet::Outlet;
use super::{Charge, OVERLOADED, overloaded, weight};
use crate::status::to_status;
use crate::{Api, MAX_ADMIN_BYTES};

/// Whether the message is compressed, and its length.
const PREFIX_BYTES: usize = 5;
/// A request that has not arrived in this time, and a second for each MiB, loses its place.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(10);

/// A service whose methods each take one message.
#[derive(Clone)]
pub struct Intake<S> {
    pub(crate) api: Api,
    pub(crate) service: S,
    /// For the connection that this service is on, if it has only one.
    pub(crate) closer: Option<Closer>,
}

impl<S: NamedService> NamedService for Intake<S> {
    const NAME: &str = S::NAME;
}

impl<B, S> Service<Request<B>> for Intake<S>
where
    B: HttpBody<Data = Bytes> + Send + 'static,
    S: Service<Request<Full<Bytes>>, Response = Response<Body>, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { api, mut service, closer } = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let counted = api.count(&head);
            let received = match api.admission.seat() {
                Some(seat) => api.receive(&head, body).await.map(|received| (received, seat)),
                None => Err(overloaded("it has more calls than it can hold")),
            };
            let response = match received {
                Ok(((message, _charge), seat)) => {
                    let request = Request::from_parts(head, Full::new(message));
                    let response = service.call(request).await?;
                    counted.answer(response.headers());
                    if !is_overloaded(&response) {
                        return Ok(response.map(|body| Outlet::wrap(body, api, seat, closer)));
                    }
                    response
                }
                Err(error) => counted.refuse(to_status(error)),
            };
            if is_overloaded(&response) {
                Box::pin(api.admission.hold_back_refusal()).await;
            }
            Ok(response)
        })
    }
}

impl Api {
    /// The message with its prefix, and not compressed.
    async fn receive(
        &self,
        head: &Parts,
        body: impl HttpBody<Data = Bytes>,
    ) -> Result<(Bytes, Option<Charge>)> {
        let (path, mut body) = (head.uri.path(), pin!(body));
        // Nearly every request is here already, in one piece.
        let mut message = next(body.as_mut()).now_or_never().flatten().unwrap_or_default();
        if length_of(&message).is_none_or(|length| message.len() < length) {
            message = Box::pin(self.gather(path, message, body)).await?;
        }
        self.check_length(path, message.len())?;
        let is_gzip = || head.headers.get("grpc-encoding").is_some_and(|name| name == "gzip");
        if message[0] == 1 && is_gzip() {
            message = self.decompress(path, &message)?;
        }
        let bytes = weight::of_proto(path, &message[PREFIX_BYTES..]);
        Ok((message, self.admission.charge_request(bytes)?))
    }

    async fn gather(
        &self,
        path: &str,
        first: Bytes,
        mut body: Pin<&mut impl HttpBody<Data = Bytes>>,
    ) -> Result<Bytes> {
        let (mut message, mut deadline) = (Vec::from(first), self.env.now() + ARRIVAL_LIMIT);
        let (mut length, mut _charge) = (None, None);
        loop {
            if length.is_none()
                && let Some(whole) = length_of(&message)
            {
                self.check_length(path, whole)?;
                _charge = self.admission.charge_request(whole)?;
                message.reserve_exact(whole.saturating_sub(message.len()));
                (length, deadline) =
                    (Some(whole), deadline + Duration::from_secs(whole as u64 >> 20));
            }
            if length.is_some_and(|length| message.len() >= length) {
                return Ok(message.into());
            }
            match tokio::time::timeout_at(deadline, next(body.as_mut())).await {
                Ok(Some(piece)) => message.extend_from_slice(&piece),
                Ok(None) => return Err(Error::invalid("The request ends before its message does")),
                Err(_) => return Err(Error::new(Code::Unavailable, "The request came too slowly")),
            }
        }
    }

    fn decompress(&self, path: &str, message: &[u8]) -> Result<Bytes> {
        let (mut plain, most) = (vec![0; PREFIX_BYTES], self.most_bytes(path));
        let mut gzip = flate2::read::GzDecoder::new(&message[PREFIX_BYTES..]).take(most as u64);
        let length = gzip
            .read_to_end(&mut plain)
            .map_err(|error| Error::invalid(format!("The request is not valid gzip: {error}")))?;
        self.check_length(path, plain.len())?;
        plain[1..PREFIX_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(plain.into())
    }

    fn most_bytes(&self, path: &str) -> usize {
        if is_commit(path) { self.max_request_bytes() } else { MAX_ADMIN_BYTES }
    }

    fn check_length(&self, path: &str, length: usize) -> Result<()> {
        match length <= MAX_ADMIN_BYTES || length <= self.most_bytes(path) {
            true => Ok(()),
            false if is_commit(path) => Err(self.databases.commit_too_large()),
            false => Err(limits::REQUEST_BYTES.exceeded()),
        }
    }
}

async fn next(mut body: Pin<&mut impl HttpBody<Data = Bytes>>) -> Option<Bytes> {
    Some(body.frame().await?.ok()?.into_data().unwrap_or_default())
}

fn is_overloaded(response: &Response<Body>) -> bool {
    let status = response.extensions().get::<tonic::Status>();
    status.is_some_and(|status| status.message().starts_with(OVERLOADED))
}

fn is_commit(path: &str) -> bool {
    path.ends_with("/Commit") || path.ends_with("/BatchWrite")
}

/// With the prefix.
fn length_of(message: &[u8]) -> Option<usize> {
    Some(PREFIX_BYTES + message.get(1..PREFIX_BYTES)?.get_u32() as usize)
}
