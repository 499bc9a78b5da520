//! A Bloom filter whose bits for one key share a cache line. About one absent key in 100 passes.

const LINE_BYTES: usize = 64;
const BITS_PER_KEY: usize = 10;
const PROBES: u32 = 7;

pub fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

pub fn build(hashes: &[u64]) -> Vec<u8> {
    let lines = (hashes.len() * BITS_PER_KEY).div_ceil(LINE_BYTES * 8).max(1);
    let mut filter = vec![0; lines * LINE_BYTES];
    for &hash in hashes {
        bits(filter.len(), hash).for_each(|(byte, mask)| filter[byte] |= mask);
    }
    filter
}

pub fn may_hold(filter: &[u8], hash: u64) -> bool {
    bits(filter.len(), hash).all(|(byte, mask)| filter[byte] & mask != 0)
}

fn bits(filter_bytes: usize, hash: u64) -> impl Iterator<Item = (usize, u8)> {
    let line = ((hash >> 32) * (filter_bytes / LINE_BYTES) as u64) >> 32;
    let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..PROBES).map(move |probe| {
        let bit = (mixed >> (1 + 9 * probe)) as usize % (LINE_BYTES * 8);
        (line as usize * LINE_BYTES + bit / 8, 1 << (bit % 8))
    })
}
