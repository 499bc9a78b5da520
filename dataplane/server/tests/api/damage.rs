//! Table files that are damaged in the bucket.

use std::time::Duration;

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::pods::Pods;
use crate::world::*;

const SCHEMA: &str = "CREATE TABLE T (Id INT64, S STRING(MAX)) PRIMARY KEY(Id)";
const TEXT: &str = "Jackdaws love my big sphinx";

impl Pods {
    /// Changes the row's text wherever it is, and gives the names of those files.
    async fn damage_the_row(&self) -> Vec<String> {
        let files: Vec<_> = self.bucket.list(Some(&"tables".into())).try_collect().await.unwrap();
        let mut names = Vec::new();
        for path in files.into_iter().map(|file| file.location) {
            let mut bytes = Vec::from(self.bucket.get(&path).await.unwrap().bytes().await.unwrap());
            if let Some(at) = bytes.windows(TEXT.len()).position(|own| own == TEXT.as_bytes()) {
                bytes[at] = b'B';
                self.bucket.put(&path, bytes.into()).await.unwrap();
                names.push(path.filename().unwrap().to_owned());
            }
        }
        names
    }
}

#[test]
fn a_damaged_block_is_mended_from_a_cache_or_else_named_and_never_served() {
    Pods::test(SCHEMA, async |pods| {
        let read = async |pod| pods.at(pod).query_in(None, "SELECT S FROM T").await;
        pods.at("n1a").write([insert("T(Id,S)", &format!("1,{TEXT}"))]).await.unwrap();
        while pods.bucket.list(Some(&"checkpoints".into())).try_next().await.unwrap().is_none() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(read("n1a").await.unwrap(), TEXT);
        assert_eq!(pods.damage_the_row().await.len(), 1);
        assert_eq!(read("n1b").await.unwrap(), TEXT);

        pods.restart().await;
        let [file] = pods.damage_the_row().await.try_into().expect("the bucket's copy was mended");
        refused(read("n1c").await, Code::DataLoss, &format!("{file} is damaged at byte"));
    });
}
