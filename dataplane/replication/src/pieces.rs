//! A large command is logged in pieces. Encoding, writing and sending it whole would keep a pod
//! from its heartbeats for long enough to be deposed.
//!
//! An entry of exactly the full size is continued by the next command, so every command ends in a
//! shorter one. Each tenure begins with a blank entry, which discards what the last left unfinished.

use bytes::Bytes;

const PIECE_BYTES: usize = 4 << 20;

/// Takes the next full piece off a command, until only its last is left.
pub fn take_full(command: &mut Bytes) -> Option<Bytes> {
    (command.len() >= PIECE_BYTES).then(|| command.split_to(PIECE_BYTES))
}

#[derive(Default)]
pub struct Pieces(Vec<Bytes>);

impl Pieces {
    /// Returns the command that this piece ends, if it ends one.
    pub async fn add(&mut self, piece: Bytes) -> Option<Bytes> {
        if piece.len() == PIECE_BYTES {
            self.0.push(piece);
            return None;
        }
        if self.0.is_empty() {
            return Some(piece);
        }
        let mut command = Vec::with_capacity(self.0.len() * PIECE_BYTES + piece.len());
        for piece in std::mem::take(&mut self.0).into_iter().chain([piece]) {
            command.extend_from_slice(&piece);
            tokio::task::yield_now().await;
        }
        Some(command.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn commands_of_every_size_come_back_whole() {
        let mut pieces = Pieces::default();
        for length in [0, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 2 * PIECE_BYTES, 1] {
            let command = Bytes::from(b"abc".repeat(length)).slice(..length);
            let mut rest = command.clone();
            while let Some(piece) = take_full(&mut rest) {
                assert!(pieces.add(piece).await.is_none());
            }
            assert!(pieces.add(rest).await == Some(command), "{length} bytes");
        }
    }
}
