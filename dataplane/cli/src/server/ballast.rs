//! Room that a pod keeps free on its volume, and gives up when the volume is full.
//!
//! A node's three disks tend to fill together. This lets their pods start again, and hold a quorum
//! while the volumes are replaced by larger ones.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

const MOST_BYTES: u64 = 256 << 20;

/// Returns whether the disk is so full that the ballast is spent.
pub fn settle(folder: &Path) -> io::Result<bool> {
    fs::create_dir_all(folder)?;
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
