//! The log on disk: numbered files of checksummed frames, one frame for each sync.
//!
//! A frame is `length, CRC of the body, CRC of those two and the frame's offset, body`. Only the
//! last frame of a file can have been torn by a crash, and a file is never appended to after a
//! restart. Each file's first frame tells how many bytes of the file before it are whole, so
//! damage is never mistaken for a torn write, unless it is to the very last frame.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toji_encoding::record;
use toji_env::{AppendFile, Disk};

const SEGMENT_BYTES: u64 = 8 << 20;
const HEADER_BYTES: usize = 12;

#[derive(Serialize, Deserialize)]
struct Frame<Records> {
    whole_bytes_before: Option<u64>,
    records: Records,
}

/// What a segment holds.
pub trait Record: Serialize + DeserializeOwned {
    /// The log index that needs this record.
    fn index(&self) -> Option<u64>;
}

struct Segment {
    number: u64,
    bytes: u64,
    last_index: Option<u64>,
}

pub struct Segments {
    disk: Arc<dyn Disk>,
    segments: VecDeque<Segment>,
    open: Option<Box<dyn AppendFile>>,
}

pub fn number_of(file_name: &str) -> Option<u64> {
    file_name.strip_prefix("log-")?.parse().ok()
}

impl Segments {
    /// Shows `replay` every record that was written whole, in order.
    pub async fn open<R: Record>(
        disk: Arc<dyn Disk>,
        mut replay: impl FnMut(R),
    ) -> io::Result<Self> {
        let mut segments = VecDeque::<Segment>::new();
        for name in disk.list().await? {
            let Some(number) = number_of(&name) else {
                continue;
            };
            let contents = disk.read(&name).await?.unwrap_or_default();
            let mut segment = Segment { number, bytes: 0, last_index: None };
            while let Some(body) = frame_at(&contents, segment.bytes as usize) {
                let frame: Frame<Vec<R>> = record::decode(body)
                    .map_err(|error| io::Error::other(format!("{name}: {error}")))?;
                if let Some((whole, before)) = frame.whole_bytes_before.zip(segments.back())
                    && (before.number + 1, before.bytes) != (number, whole)
                {
                    return Err(damaged(before));
                }
                for record in frame.records {
                    segment.last_index = segment.last_index.max(record.index());
                    replay(record);
                }
                segment.bytes += (HEADER_BYTES + body.len()) as u64;
            }
            if (segment.bytes as usize..contents.len()).any(|at| frame_at(&contents, at).is_some())
            {
                return Err(damaged(&segment));
            }
            segments.push_back(segment);
        }
        Ok(Self { disk, segments, open: None })
    }

    /// Whether the next write begins a file, and so must repeat what has to outlive the older ones.
    pub fn is_at_boundary(&self) -> bool {
        self.open.is_none()
    }

    pub async fn write<R: Record>(&mut self, records: &[R]) -> io::Result<()> {
        let mut whole_bytes_before = None;
        let mut file = match self.open.take() {
            Some(file) => file,
            None => {
                whole_bytes_before = self.segments.back().map(|last| last.bytes);
                let number = self.segments.back().map_or(1, |last| last.number + 1);
                self.segments.push_back(Segment { number, bytes: 0, last_index: None });
                self.disk.create(&name(number)).await?
            }
        };
        let segment = self.segments.back_mut().expect("a file is open");
        let mut frame = vec![0; HEADER_BYTES];
        record::append(&mut frame, &Frame { whole_bytes_before, records });
        let body = &frame[HEADER_BYTES..];
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        let checksum = crc32fast::hash(body);
        let header = [length, checksum, header_checksum(length, checksum, segment.bytes)];
        frame[..HEADER_BYTES].copy_from_slice(header.map(u32::to_le_bytes).as_flattened());

        segment.bytes += frame.len() as u64;
        segment.last_index = records.iter().map(R::index).fold(segment.last_index, Option::max);
        file.append(frame).await?;
        self.open = (segment.bytes < SEGMENT_BYTES).then_some(file);
        Ok(())
    }

    /// Removes the oldest files, as far as no index after `purged` needs them.
    pub async fn cut(&mut self, purged: u64) -> io::Result<()> {
        while self.segments.len() > 1 && self.segments[0].last_index <= Some(purged) {
            self.disk.remove(&name(self.segments[0].number)).await?;
            self.segments.pop_front();
        }
        Ok(())
    }
}

fn name(number: u64) -> String {
    format!("log-{number:012}")
}

fn header_checksum(length: u32, body_checksum: u32, offset: u64) -> u32 {
    crc32fast::hash([length, body_checksum, offset as u32].map(u32::to_le_bytes).as_flattened())
}

fn frame_at(contents: &[u8], offset: usize) -> Option<&[u8]> {
    let (header, rest) = contents[offset..].split_first_chunk::<HEADER_BYTES>()?;
    let [length, checksum, own_checksum] =
        [0, 1, 2].map(|word| u32::from_le_bytes(header.as_chunks().0[word]));
    let body = rest.get(..length as usize).filter(|body| !body.is_empty())?;
    (own_checksum == header_checksum(length, checksum, offset as u64)
        && checksum == crc32fast::hash(body))
    .then_some(body)
}

fn damaged(segment: &Segment) -> io::Error {
    let message =
        format!("{} is damaged or missing from byte {} on", name(segment.number), segment.bytes);
    io::Error::new(io::ErrorKind::InvalidData, message)
}
