use std::fmt;
use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use toji_cluster::{ClaimError, Claims};
use toji_env::Env;

use crate::world::Dice;

#[derive(Default)]
pub struct Objects {
    contents: InMemory,
    pub is_down: AtomicBool,
}

impl Objects {
    pub fn copy(&self) -> Self {
        Self { contents: self.contents.fork(), is_down: false.into() }
    }

    /// Sorted.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let names =
            self.contents.list(Some(&folder.into())).map_ok(|object| object.location.into());
        names.try_collect().now_or_never().unwrap().unwrap()
    }
}

/// A store that is slow, and now and then fails, before or after it has done what was asked.
pub struct FlakyBucket {
    objects: Arc<Objects>,
    dice: Dice,
    ignores_conditions: bool,
}

impl FlakyBucket {
    pub fn new(objects: Arc<Objects>, env: Env) -> Self {
        Self { objects, dice: Dice(env), ignores_conditions: false }
    }

    async fn flaky<T>(&self, one_in: u64, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.trip(one_in).await?;
        let answer = request.await;
        self.trip(one_in).await.and(answer)
    }

    async fn trip(&self, one_in: u64) -> Result<()> {
        tokio::time::sleep(self.dice.millis_below(10)).await;
        match self.dice.below(one_in) == 0 || self.objects.is_down.load(Ordering::Relaxed) {
            true => Err(Error::Generic { store: "flaky", source: "the connection broke".into() }),
            false => Ok(()),
        }
    }
}

#[async_trait]
impl ObjectStore for FlakyBucket {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let options = if self.ignores_conditions { PutOptions::default() } else { options };
        self.flaky(40, self.objects.contents.put_opts(path, payload, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.flaky(200, self.objects.contents.get_opts(path, options)).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.contents.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.objects.contents.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.contents.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.contents.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.contents.copy_opts(from, to, options).await
    }
}

impl fmt::Debug for FlakyBucket {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl fmt::Display for FlakyBucket {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a flaky bucket")
    }
}

#[test]
fn a_store_that_ignores_conditions_is_refused() {
    let bucket = FlakyBucket::new(Arc::default(), Dice::new(0, 0).0);
    let claims = Claims(Arc::new(FlakyBucket { ignores_conditions: true, ..bucket }));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    assert!(matches!(runtime.block_on(claims.probe(7)), Err(ClaimError::IgnoresConditions)));
}
