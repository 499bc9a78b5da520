//! Where a key lies on the heat map.
//!
//! Keys have no distances of their own. Spaced by load alone, every range would look equally hot,
//! and by stored bytes alone, rows that are not in the bucket yet would have no room. So an axis
//! gives most of its height to the one and the rest to the other.

use bytes::Bytes;

/// That of the stored bytes, if there are enough landmarks to tell where they lie.
const STORED_SHARE: f32 = 0.7;
const LEAST_LANDMARKS: usize = 8;
/// A landmark may stand for a whole block, so this share of the bytes is spread evenly over its keys.
const LEAST_STRETCH: f32 = 1.0 / 12.0;
const MOST_KEYS: usize = 4096;

/// Sorted keys, each with the share of the height that comes before it.
pub struct Axis(Vec<(Bytes, f32)>);

impl Axis {
    /// `busy` has a key for each equal part of the load, and at least one.
    pub fn new(mut busy: Vec<&Bytes>, landmarks: &[(Bytes, f32)]) -> Self {
        busy.sort_unstable();
        let busy: Vec<_> = busy.iter().copied().step_by(busy.len().div_ceil(MOST_KEYS)).collect();
        let landmarks = if landmarks.len() < LEAST_LANDMARKS { &[] } else { landmarks };
        let stored = if landmarks.is_empty() { 0.0 } else { STORED_SHARE };
        let by_load = busy.iter().map(|&key| (key.clone(), (1.0 - stored) / busy.len() as f32));
        let mut keys: Vec<_> =
            by_load.chain(landmarks.iter().map(|(key, _)| (key.clone(), 0.0))).collect();
        keys.sort_by(|a, b| a.0.cmp(&b.0));
        let all_bytes: f32 = landmarks.iter().map(|(_, bytes)| bytes).sum();
        let (mut start, mut share) = (0, 0.0_f32);
        for (at, (landmark, bytes)) in landmarks.iter().enumerate() {
            share += bytes / all_bytes;
            let end = keys.partition_point(|(key, _)| key <= landmark);
            if end > start && (share >= LEAST_STRETCH || at + 1 == landmarks.len()) {
                let each = stored * std::mem::take(&mut share) / (end - start) as f32;
                keys[start..end].iter_mut().for_each(|(_, own)| *own += each);
                start = end;
            }
        }
        let mut before = 0.0;
        for (_, share) in &mut keys {
            (*share, before) = (before, before + *share);
        }
        keys.dedup_by(|next, key| next.0 == key.0);
        Self(keys)
    }

    /// From 0 to 1: the stretch of the known key at or before this one.
    pub fn place(&self, key: &[u8]) -> (f32, f32) {
        let after = self.0.partition_point(|(own, _)| **own <= *key).max(1);
        (self.0[after - 1].1, self.0.get(after).map_or(1.0, |(_, start)| *start))
    }

    pub fn key_at(&self, share: f32) -> &Bytes {
        &self.0[self.0.partition_point(|(_, start)| *start <= share).max(1) - 1].0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys() -> Vec<Bytes> {
        (0..200_u8).map(|key| Bytes::from(vec![key])).collect()
    }

    #[test]
    fn a_small_hot_range_gets_room_and_still_looks_hot() {
        let keys = keys();
        let landmarks: Vec<_> = keys.iter().map(|key| (key.clone(), 1.0)).collect();
        let axis = Axis::new(keys[..20].iter().collect(), &landmarks);
        let height = axis.place(&[19]).1;
        assert!((0.35..0.39).contains(&height), "{height}");
        assert_eq!((axis.key_at(0.0), axis.key_at(0.999)), (&keys[0], &keys[199]));
        assert_eq!((axis.place(&[]).0, axis.place(&[200]).1), (0.0, 1.0));
    }

    #[test]
    fn even_keys_are_evenly_spaced_however_finely_their_bytes_are_known() {
        let keys = keys();
        let fine = keys[..100].iter().map(|key| (key.clone(), 1.0));
        let coarse = keys[124..].iter().step_by(25).map(|key| (key.clone(), 25.0));
        let axis = Axis::new(keys.iter().collect(), &fine.chain(coarse).collect::<Vec<_>>());
        for key in 0..200_u8 {
            let place = axis.place(&[key]).0 * 200.0;
            assert!((place - f32::from(key)).abs() < 100.0 * LEAST_STRETCH, "{key} is at {place}");
        }
    }
}
