use std::cmp::Ordering;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use toji_encoding::key::{self, Direction, Part};
use toji_encoding::{Error, Timestamp, record, row};

fn encode(parts: &[Part<'_>], direction: Direction) -> Vec<u8> {
    let mut out = Vec::new();
    parts.iter().for_each(|part| key::put(&mut out, part, direction));
    out
}

/// Two parts of one kind, and how they should sort.
fn pairs() -> impl Strategy<Value = (Part<'static>, Part<'static>, Ordering)> {
    let int = || (any::<i64>(), 0..64u32).prop_map(|(value, shift)| value >> shift);
    let bytes = || prop::collection::vec(prop::sample::select(vec![0u8, 1, 7, 254, 255]), 0..5);
    let time = |(micros, nanos)| Part::Time { micros, nanos };
    prop_oneof![
        (int(), int()).prop_map(|(a, b)| (Part::Int(a), Part::Int(b), a.cmp(&b))),
        int().prop_map(|a| (Part::Null, Part::Int(a), Ordering::Less)),
        any::<(i128, i128)>().prop_map(|(a, b)| (Part::Wide(a), Part::Wide(b), a.cmp(&b))),
        any::<(f64, f64)>().prop_map(|(a, b)| (
            Part::Float(a),
            Part::Float(b),
            a.partial_cmp(&b).unwrap()
        )),
        ((int(), 0..1000u16), (int(), 0..1000u16)).prop_map(move |(a, b)| (
            time(a),
            time(b),
            a.cmp(&b)
        )),
        (bytes(), bytes()).prop_map(|(a, b)| {
            let order = a.cmp(&b);
            (Part::Bytes(a.into()), Part::Bytes(b.into()), order)
        }),
    ]
}

fn encode_row(cells: impl IntoIterator<Item = (u32, Option<Vec<u8>>)>) -> Vec<u8> {
    let mut out = Vec::new();
    cells.into_iter().for_each(|(number, bytes)| row::put(&mut out, number, bytes.as_deref()));
    out
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn keys_sort_as_values_and_decode_back((a, b, order) in pairs(), tail in any::<i64>()) {
        for (direction, order) in [(Direction::Ascending, order), (Direction::Descending, order.reverse())] {
            let left = encode(&[a.clone(), Part::Int(tail)], direction);
            let right = encode(&[b.clone(), Part::Int(tail)], direction);
            prop_assert_eq!(left.cmp(&right), order);
            let mut rest = &left[..];
            prop_assert_eq!(key::take(&mut rest), Ok(a.clone()));
            prop_assert_eq!(key::take(&mut rest), Ok(Part::Int(tail)));
            prop_assert!(rest.is_empty());
        }
    }

    #[test]
    fn any_bytes_decode_or_are_refused(bytes in prop::collection::vec(any::<u8>(), 0..24)) {
        let mut rest = &bytes[..];
        prop_assert!(key::take(&mut rest).is_err() || rest.len() < bytes.len());
        prop_assert!(bytes.starts_with(key::root(&bytes)));
        prop_assert!(row::cells(&bytes).count() <= bytes.len());
    }

    #[test]
    fn a_patch_sets_and_clears_cells(
        old in prop::collection::btree_map(0..8u32, any::<Vec<u8>>().prop_map(Some), 0..6),
        patch in prop::collection::btree_map(0..8u32, any::<Option<Vec<u8>>>(), 0..6),
    ) {
        let mut expected: BTreeMap<_, _> = old.clone().into_iter().chain(patch.clone()).collect();
        expected.retain(|_, bytes| bytes.is_some());
        prop_assert_eq!(row::merge(&encode_row(old), &encode_row(patch)), Ok(encode_row(expected)));
    }
}

#[test]
fn a_child_key_names_its_root_and_its_table() {
    let parent = encode(&[Part::Tag(1), Part::Int(1042)], Direction::Ascending);
    let own = encode(&[Part::Tag(300), Part::Bytes(b"a\0".into())], Direction::Descending);
    let child = [&parent[..], &own].concat();
    assert_eq!(parent, [0x01, 0x19, 0x01, 0x1a, 0x04, 0x12]);
    assert_eq!((key::root(&child), key::root(&parent)), (&parent[..], &parent[..]));
    assert_eq!((key::last_tag(&child), key::last_tag(&parent)), (Some(300), Some(1)));
    assert!(key::successor(&parent) < child && child < key::after_prefix(&parent));
}

#[test]
fn slots_take_the_commit_timestamp() {
    for direction in [Direction::Ascending, Direction::Descending] {
        let mut key = encode(&[Part::Null, Part::Time { micros: 0, nanos: 0 }], direction);
        key::fill_slot(&mut key, 1, Timestamp(77));
        assert_eq!(key, encode(&[Part::Null, Part::Time { micros: 77, nanos: 0 }], direction));
    }
    let row = |second: [u8; 8]| encode_row([(1, Some(vec![0; 8])), (2, Some(second.to_vec()))]);
    assert_eq!(row::fill_slots(&row([0; 8]), &[2], Timestamp(77)), row(key::micros_to_bytes(77)));
}

#[test]
fn a_newer_record_is_refused() {
    assert_eq!(record::decode::<u32>(&record::encode(&7u32)), Ok(7));
    assert_eq!(record::decode::<u32>(&[2, 7]), Err(Error::UnknownVersion(2)));
}
