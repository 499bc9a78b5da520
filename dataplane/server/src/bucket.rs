use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};

use crate::Error;

/// Opens `s3://bucket/prefix`, with the usual `AWS_*` settings, or a folder by path or `file://`.
pub fn open_bucket(url: &str) -> Result<Arc<dyn ObjectStore>, Error> {
    let opened = match url.split_once("://") {
        Some(("s3", location)) => s3(location),
        Some(("file", folder)) => local(folder),
        Some((scheme, _)) => {
            Err(format!("{scheme}:// stores are not implemented; use s3:// or a folder").into())
        }
        None => local(url),
    };
    opened.map_err(|cause| Error::Config(format!("cannot open the store {url}: {cause}")))
}

type Opened = Result<Arc<dyn ObjectStore>, Box<dyn StdError>>;

fn local(folder: &str) -> Opened {
    std::fs::create_dir_all(folder)?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)))
}

fn s3(location: &str) -> Opened {
    let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
    let builder = AmazonS3Builder::from_env();
    // With no source of credentials named, the library would ask the cloud's metadata address.
    let sources = [
        AmazonS3ConfigKey::AccessKeyId,
        AmazonS3ConfigKey::WebIdentityTokenFile,
        AmazonS3ConfigKey::ContainerCredentialsRelativeUri,
        AmazonS3ConfigKey::ContainerCredentialsFullUri,
        AmazonS3ConfigKey::MetadataEndpoint,
    ];
    if sources.iter().all(|source| builder.get_config_value(source).is_none()) {
        return Err("no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into());
    }
    let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint];
    let is_plain = endpoints
        .iter()
        .filter_map(|key| builder.get_config_value(key))
        .any(|url| url.starts_with("http://"));
    // Callers have retries of their own, and must soon be able to say that the store is down.
    let retry = RetryConfig {
        max_retries: 4,
        retry_timeout: Duration::from_secs(5),
        ..RetryConfig::default()
    };
    let store =
        builder.with_bucket_name(bucket).with_allow_http(is_plain).with_retry(retry).build()?;
    Ok(Arc::new(PrefixStore::new(store, Path::parse(prefix)?)))
}
