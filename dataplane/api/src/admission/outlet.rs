//! Charges a large result for what it holds until its client has read it.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};
use http_body_util::StreamBody;
use parking_lot::Mutex;
use toji_database::Error;
use toji_env::{Closer, Instant};
use tonic::Status;
use tonic::body::Body;

use super::{Admission, CALL_BYTES, Charge, overloaded};
use crate::Api;
use crate::status::to_status;

/// A stream that waits holds a message on its way out, and the rows and values of the next.
const STREAM_COPIES: usize = 3;
/// A reader that takes nothing for so long loses its connection, if another needs its memory.
const STALL_LIMIT: Duration = Duration::from_secs(5);
const NO_ROOM: &str = "other large results are using its memory";

/// The clients of large results.
#[derive(Default)]
pub struct Readers(Mutex<Vec<Weak<Reader>>>);

struct Reader {
    closer: Option<Closer>,
    /// Since when it has had a message to take.
    waited_on_since: Mutex<Option<Instant>>,
    _charge: Charge,
}

impl Admission {
    /// A whole result, which is charged for until it has been sent.
    pub fn hold_result(&self, bytes: Bytes) -> Result<Bytes, Error> {
        if bytes.len() <= CALL_BYTES {
            return Ok(bytes);
        }
        let unread = self.add_reader(bytes.len(), None).map(|_reader| Unread { bytes, _reader });
        unread.map(Bytes::from_owner).ok_or_else(|| overloaded(NO_ROOM))
    }

    fn add_reader(&self, bytes: usize, closer: Option<Closer>) -> Option<Arc<Reader>> {
        let mut readers = self.readers.0.lock();
        readers.retain(|reader| reader.strong_count() > 0);
        let Some(_charge) = self.results.charge(bytes, self.pool_bytes()) else {
            // A client that is still there resumes its streams on a new connection.
            let stalled = readers.iter().filter_map(Weak::upgrade).filter(|reader| {
                reader.waited_on_since.lock().is_some_and(|since| since.elapsed() > STALL_LIMIT)
            });
            stalled.filter_map(|reader| reader.closer.clone()).for_each(|closer| closer.close());
            return None;
        };
        let reader = Arc::new(Reader { closer, waited_on_since: Mutex::default(), _charge });
        readers.push(Arc::downgrade(&reader));
        Some(reader)
    }
}

/// Bytes that keep their reader's charge for as long as the connection holds them.
struct Unread {
    bytes: Bytes,
    _reader: Arc<Reader>,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct Outlet {
    body: Body,
    api: Api,
    closer: Option<Closer>,
    reader: Option<Arc<Reader>>,
    _seat: Charge,
}

impl Outlet {
    pub fn wrap(body: Body, api: Api, seat: Charge, closer: Option<Closer>) -> Body {
        Body::new(Self { body, api, closer, reader: None, _seat: seat })
    }
}

impl HttpBody for Outlet {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        self.reader.iter().for_each(|reader| *reader.waited_on_since.lock() = None);
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?;
        let bytes = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        if self.reader.is_none() {
            if bytes <= CALL_BYTES {
                return Poll::Ready(frame.map(Ok));
            }
            self.reader = self.api.admission.add_reader(STREAM_COPIES * bytes, self.closer.clone());
        }
        let Some(reader) = self.reader.clone() else {
            self.body = refusal(self.api.clone());
            return self.poll_frame(context);
        };
        *reader.waited_on_since.lock() = Some(Instant::now());
        let keep = |bytes| Bytes::from_owner(Unread { bytes, _reader: reader });
        Poll::Ready(frame.map(|frame| Ok(frame.map_data(keep))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

fn refusal(api: Api) -> Body {
    Body::new(StreamBody::new(futures::stream::once(async move {
        api.admission.hold_back_refusal().await;
        let (status, mut trailers) = (to_status(overloaded(NO_ROOM)), Default::default());
        status.add_header(&mut trailers).map(|()| Frame::<Bytes>::trailers(trailers))
    })))
}
