//! Which stored format an instance may write.
//!
//! A new release reads the old format and goes on writing it, so it can be rolled back. Finalizing
//! the upgrade puts a marker in the bucket, and from then on an older release refuses to start.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use tonic::Status;

use crate::Error;
use crate::status::{Readiness, Reason};

/// The newest that this release can read and write.
pub const NEWEST_FORMAT: u32 = 1;
/// It needs no marker.
const FIRST_FORMAT: u32 = 1;
const FOLDER: &str = "formats";
const RETRY_EVERY: Duration = Duration::from_secs(1);

pub struct Formats {
    bucket: Arc<dyn ObjectStore>,
    newest: u32,
    /// 0 until the bucket has been asked.
    in_use: AtomicU32,
}

impl Formats {
    pub fn new(bucket: Arc<dyn ObjectStore>, newest: u32) -> Self {
        Self { bucket, newest, in_use: AtomicU32::new(0) }
    }

    /// Nothing newer may be written, to the bucket, the log or another pod.
    pub fn in_use(&self) -> u32 {
        self.in_use.load(Ordering::Relaxed)
    }

    /// Learns the format in use, and fails if this release is too old for it.
    pub async fn check(&self, readiness: &Readiness) -> Result<(), Error> {
        let markers: Vec<_> = loop {
            match self.bucket.list(Some(&FOLDER.into())).try_collect().await {
                Ok(markers) => break markers,
                Err(error) => readiness.set(Err(Reason::StoreUnavailable.because(error))),
            }
            tokio::time::sleep(RETRY_EVERY).await;
        };
        let numbers = markers.iter().filter_map(|marker| marker.location.filename()?.parse().ok());
        let in_use = numbers.fold(FIRST_FORMAT, u32::max);
        if in_use > self.newest {
            return Err(Error::Bucket(format!(
                "the instance was finalized at format {in_use}, and this release reads up to {}",
                self.newest
            )));
        }
        self.in_use.fetch_max(in_use, Ordering::Relaxed);
        Ok(())
    }

    /// The caller has seen that every pod can read `format`.
    pub async fn finalize(&self, format: u32) -> Result<(), Status> {
        if format > self.newest {
            let message = format!("this release reads up to format {}", self.newest);
            return Err(Status::failed_precondition(message));
        }
        if self.in_use() == 0 {
            return Err(Status::unavailable("the pod has not joined its instance"));
        }
        if format > self.in_use() {
            let marker = format!("{FOLDER}/{format:08}").into();
            let written = self.bucket.put(&marker, "finalized\n".into()).await;
            written.map_err(|error| Status::unavailable(error.to_string()))?;
            self.in_use.fetch_max(format, Ordering::Relaxed);
        }
        Ok(())
    }
}
