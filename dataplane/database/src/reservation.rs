//! The pod's memory for what open transactions keep: their writes, and what they must remember.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use toji_schema::{Code, Error, Result};

#[derive(Default)]
pub(crate) struct WriteMemory {
    most_bytes: AtomicUsize,
    used_bytes: Arc<AtomicUsize>,
}

/// One transaction's share, which is given back when it is dropped.
pub(crate) struct Reservation {
    bytes: usize,
    used_bytes: Arc<AtomicUsize>,
}

impl WriteMemory {
    pub fn most_bytes(&self) -> usize {
        self.most_bytes.load(Relaxed)
    }

    pub fn resize(&self, most_bytes: usize) {
        self.most_bytes.store(most_bytes, Relaxed);
    }

    pub fn reservation(&self) -> Reservation {
        Reservation { bytes: 0, used_bytes: self.used_bytes.clone() }
    }

    /// Refuses what would not fit even if nothing else were held.
    pub fn check(&self, bytes: usize) -> Result<()> {
        if bytes <= self.most_bytes() { Ok(()) } else { Err(self.too_small()) }
    }

    pub fn too_small(&self) -> Error {
        Error::precondition(format!(
            "This pod has only {} MiB of memory for open transactions. Do less in one \
             transaction, or give the pods more memory.",
            self.most_bytes() >> 20
        ))
    }

    pub fn grow(&self, reservation: &mut Reservation, bytes: usize) -> Result<()> {
        self.check(reservation.bytes + bytes)?;
        if self.used_bytes.fetch_add(bytes, Relaxed) + bytes > self.most_bytes() {
            self.used_bytes.fetch_sub(bytes, Relaxed);
            return Err(Error::new(
                Code::ResourceExhausted,
                "Other transactions are using this pod's memory",
            ));
        }
        reservation.bytes += bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
