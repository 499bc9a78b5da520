//! A bucket that counts and times its requests.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use toji_env::Instant;

const SECONDS: [f64; 10] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

#[derive(Debug, Clone)]
pub struct MeteredBucket {
    bucket: Arc<dyn ObjectStore>,
    durations: HistogramVec,
    errors: IntCounterVec,
    bytes: IntCounterVec,
}

impl MeteredBucket {
    pub fn new(bucket: Arc<dyn ObjectStore>) -> Self {
        let (labels, valid) = (&["operation"], "the names are valid");
        let counter = |name, help| IntCounterVec::new(Opts::new(name, help), labels).expect(valid);
        let help = "The time that requests to the bucket took, with their retries.";
        let durations = HistogramOpts::new("toji_store_request_duration_seconds", help);
        let own = Self {
            bucket,
            durations: HistogramVec::new(durations.buckets(SECONDS.into()), labels).expect(valid),
            errors: counter(
                "toji_store_request_errors_total",
                "Requests to the bucket that failed.",
            ),
            bytes: counter(
                "toji_store_bytes_total",
                "The bytes read from and written to the bucket.",
            ),
        };
        // They start at zero, or a rate would miss the first request.
        for operation in ["get", "put", "list", "delete"] {
            own.durations.with_label_values(&[operation]);
            own.errors.with_label_values(&[operation]);
        }
        for operation in ["get", "put"] {
            own.bytes.with_label_values(&[operation]);
        }
        own
    }

    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        registry.register(Box::new(self.durations.clone()))?;
        registry.register(Box::new(self.errors.clone()))?;
        registry.register(Box::new(self.bytes.clone()))
    }

    async fn time<T>(
        &self,
        operation: &str,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (started, result) = (Instant::now(), request.await);
        self.note(operation, started, result.as_ref().err());
        result
    }

    /// To hear that an object is there, or is not, is an answer and no failure.
    fn note(&self, operation: &str, started: Instant, error: Option<&Error>) {
        self.durations.with_label_values(&[operation]).observe(started.elapsed().as_secs_f64());
        if !matches!(error, None | Some(Error::NotFound { .. } | Error::AlreadyExists { .. })) {
            self.errors.with_label_values(&[operation]).inc();
        }
    }

    /// A listing or a bulk delete counts as one request, which lasts until its first answer.
    fn time_stream<T: Send + 'static>(
        &self,
        operation: &'static str,
        mut answers: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let own = self.clone();
        let timed = async move {
            let (started, first) = (Instant::now(), answers.next().await);
            own.note(operation, started, first.as_ref().and_then(|first| first.as_ref().err()));
            let rest = first.is_some().then_some(answers);
            futures::stream::iter(first).chain(futures::stream::iter(rest).flatten())
        };
        futures::stream::once(timed).flatten().boxed()
    }
}

impl fmt::Display for MeteredBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bucket.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for MeteredBucket {
    async fn put_opts(
        &self,
        at: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let bytes = payload.content_length() as u64;
        let result = self.time("put", self.bucket.put_opts(at, payload, options)).await?;
        self.bytes.with_label_values(&["put"]).inc_by(bytes);
        Ok(result)
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.time("put", self.bucket.put_multipart_opts(at, options)).await
    }

    async fn get_opts(&self, at: &Path, options: GetOptions) -> Result<GetResult> {
        let has_body = !options.head;
        let result = self.time("get", self.bucket.get_opts(at, options)).await?;
        let bytes = if has_body { result.range.end - result.range.start } else { 0 };
        self.bytes.with_label_values(&["get"]).inc_by(bytes);
        Ok(result)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.time_stream("delete", self.bucket.delete_stream(paths))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.time_stream("list", self.bucket.list(prefix))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.time("list", self.bucket.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.time("put", self.bucket.copy_opts(from, to, options)).await
    }
}
