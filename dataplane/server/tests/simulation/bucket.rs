use std::collections::BTreeSet;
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
    pub is_slow: AtomicBool,
}

impl Objects {
    pub fn copy(&self) -> Self {
        Self { contents: self.contents.fork(), ..Self::default() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.contents.head(&name.into()).now_or_never().unwrap().is_ok()
    }

    pub fn names(&self, folder: &str) -> BTreeSet<String> {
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
        let longest = if self.objects.is_slow.load(Ordering::Relaxed) { 1000 } else { 10 };
        tokio::time::sleep(self.dice.millis_below(longest)).await;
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
        let dice = Dice(self.dice.0.clone());
        let bucket = Arc::new(Self { objects: self.objects.clone(), dice, ..*self });
        let delete = move |path: Path| {
            let bucket = bucket.clone();
            async move { bucket.flaky(200, bucket.objects.contents.delete(&path)).await.map(|()| path) }
        };
        Box::pin(paths.map_ok(delete).try_buffered(16))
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
