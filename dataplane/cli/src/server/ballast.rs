//! Room that a pod keeps free on its volume, and gives up when the volume is full.
//!
//! A node's three disks tend to fill together. This lets their pods start again, and hold a quorum
//! while the volumes are replaced by larger ones.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use toji_proto::toji::v1::Vitals;
use tokio::sync::watch;

const MOST_BYTES: u64 = 256 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(5);

pub fn keep(folder: PathBuf, vitals: watch::Sender<Vitals>) -> io::Result<()> {
    fs::create_dir_all(&folder)?;
    let look = move || {
        settle(&folder).map(|is_full| vitals.send_modify(|vitals| vitals.disk_is_full = is_full))
    };
    look()?;
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(LOOK_EVERY);
            look()
                .unwrap_or_else(|error| tracing::warn!(%error, "cannot see how full the disk is"));
        }
    });
    Ok(())
}

/// Returns whether the disk is so full that the ballast is spent.
fn settle(folder: &Path) -> io::Result<bool> {
    let (path, space) = (folder.join("ballast"), statvfs(folder)?);
    let size = (space.f_blocks * space.f_frsize / 8).min(MOST_BYTES);
    let free = space.f_bavail * space.f_frsize;
    if path.exists() {
        let is_full = free < size / 4;
        if is_full {
            fs::remove_file(path)?;
        }
        return Ok(is_full);
    }
    if free < 2 * size {
        return Ok(true);
    }
    if let Err(error) = fallocate(File::create(&path)?, FallocateFlags::empty(), 0, size) {
        tracing::warn!(%error, "no room can be set aside for when the disk is full");
    }
    Ok(false)
}
