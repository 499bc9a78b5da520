//! Where a file is: at a path, on a pipe or in a bucket.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use object_store::buffered::{BufReader, BufWriter};
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::wait;

const REQUEST_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub enum Location {
    /// Standard input or output.
    Pipe,
    Path(PathBuf),
    Object {
        bucket: String,
        key: String,
    },
}

impl std::str::FromStr for Location {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.split_once("://") {
            Some(("s3", rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                Self::Object { bucket: bucket.into(), key: key.trim_end_matches('/').into() }
            }
            Some(("file", path)) => Self::Path(path.into()),
            Some((scheme, _)) => bail!("{scheme}:// is not implemented; use s3:// or a path"),
            None if text == "-" => Self::Pipe,
            None => Self::Path(text.into()),
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pipe => f.write_str("the pipe"),
            Self::Path(path) => path.display().fmt(f),
            Self::Object { bucket, key } => write!(f, "s3://{bucket}/{key}"),
        }
    }
}

fn object(bucket: &str, key: &str) -> Result<(Arc<dyn ObjectStore>, object_store::path::Path)> {
    Ok((
        toji_server::open_bucket(&format!("s3://{bucket}"))?,
        object_store::path::Path::parse(key)?,
    ))
}

impl Location {
    /// A file in this folder.
    pub(crate) fn join(&self, name: &str) -> Result<Self> {
        Ok(match self {
            Self::Pipe => bail!("a whole database needs a folder or a bucket, and not a pipe"),
            Self::Path(path) => Self::Path(path.join(name)),
            Self::Object { bucket, key } => {
                let key = format!("{key}/{name}").trim_start_matches('/').into();
                Self::Object { bucket: bucket.clone(), key }
            }
        })
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        match self {
            Self::Pipe => Ok(true),
            Self::Path(path) => Ok(path.try_exists()?),
            Self::Object { bucket, key } => {
                let (store, path) = object(bucket, key)?;
                match wait(store.head(&path)) {
                    Err(object_store::Error::NotFound { .. }) => Ok(false),
                    answer => Ok(answer.map(|_| true)?),
                }
            }
        }
    }

    pub(crate) fn open(&self) -> Result<Box<dyn Read>> {
        let open = || -> Result<Box<dyn Read>> {
            Ok(match self {
                Self::Pipe => Box::new(io::stdin()),
                Self::Path(path) if path.is_dir() => bail!("it is a folder"),
                Self::Path(path) => Box::new(File::open(path)?),
                Self::Object { bucket, key } => {
                    let (store, path) = object(bucket, key)?;
                    let about = wait(store.head(&path))?;
                    Box::new(Download(BufReader::with_capacity(store, &about, REQUEST_BYTES)))
                }
            })
        };
        open().with_context(|| format!("cannot read {self}"))
    }

    /// For a format that is read from its end. `opened` is copied to a temporary file if need be.
    pub(crate) fn seekable(&self, mut opened: impl Read) -> Result<File> {
        if let Self::Path(path) = self
            && path.is_file()
        {
            return Ok(File::open(path)?);
        }
        let mut file = tempfile::tempfile()?;
        io::copy(&mut opened, &mut file).context("cannot make a temporary copy")?;
        file.rewind()?;
        Ok(file)
    }

    pub(crate) fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.read_to_end(&mut bytes).with_context(|| format!("cannot read {self}"))?;
        Ok(bytes)
    }

    pub(crate) fn create(&self) -> Result<Output> {
        let create = || -> Result<Output> {
            Ok(match self {
                Self::Pipe => Output::Stream(Box::new(io::stdout())),
                Self::Path(path) if path.is_symlink() || (path.exists() && !path.is_file()) => {
                    Output::Stream(Box::new(File::create(path)?))
                }
                Self::Path(path) => {
                    let folder = path.parent().filter(|folder| *folder != Path::new(""));
                    let folder = folder.unwrap_or(Path::new("."));
                    std::fs::create_dir_all(folder)?;
                    let usual = std::fs::Permissions::from_mode(0o666);
                    let mode = path.metadata().map_or(usual, |old| old.permissions());
                    let draft = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
                    Output::File(draft, path.clone())
                }
                Self::Object { bucket, key } => {
                    let (store, path) = object(bucket, key)?;
                    let upload = BufWriter::with_capacity(store, path, REQUEST_BYTES);
                    Output::Object(Box::new(upload.with_max_concurrency(2)))
                }
            })
        };
        create().with_context(|| format!("cannot write {self}"))
    }

    pub(crate) fn write_all(&self, bytes: &[u8]) -> Result<()> {
        let mut output = self.create()?;
        let written = output.write_all(bytes).and_then(|()| output.finish());
        written.with_context(|| format!("cannot write {self}"))
    }
}

struct Download(BufReader);

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        wait(self.0.read(buffer))
    }
}

/// A file or an object appears only when it is finished.
pub enum Output {
    Stream(Box<dyn Write + Send>),
    File(NamedTempFile, PathBuf),
    Object(Box<BufWriter>),
}

impl Output {
    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Stream(mut stream) => stream.flush(),
            Self::File(draft, path) => {
                draft.as_file().sync_all()?;
                Ok(draft.persist(path).map(drop)?)
            }
            Self::Object(mut upload) => wait(upload.shutdown()),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Stream(stream) => stream.write(bytes),
            Self::File(draft, _) => draft.write(bytes),
            Self::Object(upload) => wait(upload.write(bytes)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
