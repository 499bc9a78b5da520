//! The metrics of calls, by method. Only methods that exist have labels, so there are few series.

use std::sync::OnceLock;

use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use toji_env::Instant;
use tonic::body::Body;
use tonic::codegen::http::request::Parts;
use tonic::codegen::http::{HeaderMap, Response};
use tonic::{Code, Status};

use crate::Services;
use crate::rest::code_name;
use crate::spanner::FORWARDED;

const SECONDS: [f64; 14] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
/// These start at zero with their method, or a rate would miss the first of them.
const WATCHED: [Code; 5] =
    [Code::Aborted, Code::Unavailable, Code::ResourceExhausted, Code::Internal, Code::DataLoss];
/// To count a call of one of these takes no lookup and no allocation.
const FREQUENT: [&str; 9] = [
    "ExecuteStreamingSql",
    "StreamingRead",
    "Commit",
    "ExecuteSql",
    "Read",
    "BeginTransaction",
    "ExecuteBatchDml",
    "Rollback",
    "BatchWrite",
];

pub struct Requests {
    frequent: [OnceLock<Histogram>; FREQUENT.len()],
    durations: HistogramVec,
    errors: IntCounterVec,
}

/// One call, which is counted when this is dropped. If it has not ended, its client has left it.
pub(crate) struct Counted<'a> {
    requests: &'a Requests,
    method: Method,
    started: Option<Instant>,
    code: Code,
}

enum Method {
    Frequent(usize),
    /// A client can send any name. It is true once a service has known it.
    Rare {
        name: Box<str>,
        exists: bool,
    },
}

impl Requests {
    pub(crate) fn new() -> Self {
        let help = "The time from a call's arrival to its first answer.";
        let durations = HistogramOpts::new("toji_request_duration_seconds", help);
        let errors = Opts::new("toji_request_errors_total", "Calls that ended in an error.");
        let valid = "the names are valid";
        Self {
            frequent: Default::default(),
            durations: HistogramVec::new(durations.buckets(SECONDS.into()), &["method"])
                .expect(valid),
            errors: IntCounterVec::new(errors, &["method", "code"]).expect(valid),
        }
    }

    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        registry.register(Box::new(self.durations.clone()))?;
        registry.register(Box::new(self.errors.clone()))
    }

    pub(crate) fn count_error(&self, method: &str, code: Code) {
        self.errors.with_label_values(&[method, code_name(code)]).inc();
    }

    fn durations_of(&self, method: &str) -> Histogram {
        for code in WATCHED {
            self.errors.with_label_values(&[method, code_name(code)]);
        }
        self.durations.with_label_values(&[method])
    }
}

impl Services {
    /// A call that another pod has forwarded is counted there.
    pub(crate) fn count(&self, head: &Parts) -> Counted<'_> {
        let is_counted = self.databases.statistics().recorder.settings.is_on
            && !head.headers.contains_key(FORWARDED);
        let name = head.uri.path().rsplit('/').next().unwrap_or_default();
        let method = match FREQUENT.iter().position(|&own| own == name) {
            Some(index) => Method::Frequent(index),
            None => Method::Rare { name: name.into(), exists: false },
        };
        let started = is_counted.then(Instant::now);
        Counted { requests: &self.requests, method, started, code: Code::Cancelled }
    }
}

impl Counted<'_> {
    /// Before any service has seen it.
    pub fn refuse(mut self, status: Status) -> Response<Body> {
        self.code = status.code();
        status.into_http()
    }

    pub fn answer(mut self, headers: &HeaderMap) {
        let code = headers.get(Status::GRPC_STATUS);
        self.code = code.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        if let Method::Rare { exists, .. } = &mut self.method {
            *exists = self.code != Code::Unimplemented;
        }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let Some(started) = self.started else { return };
        let (requests, seconds) = (self.requests, started.elapsed().as_secs_f64());
        let name = match &self.method {
            Method::Frequent(index) => FREQUENT[*index],
            Method::Rare { name, exists: true } => name,
            Method::Rare { exists: false, .. } => "other",
        };
        let durations = || requests.durations_of(name);
        match self.method {
            Method::Frequent(index) => {
                requests.frequent[index].get_or_init(durations).observe(seconds)
            }
            Method::Rare { .. } => durations().observe(seconds),
        }
        if self.code != Code::Ok {
            requests.count_error(name, self.code);
        }
    }
}
