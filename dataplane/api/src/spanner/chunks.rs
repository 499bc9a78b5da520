//! Cutting a value that is too large for one message.
//!
//! A client joins two strings end to end. It joins two lists too, and if the first ends with a
//! string or a list it also joins that with the first element of the second.

use prost::Message;
use prost_types::value::Kind;
use prost_types::{ListValue, Value};

/// At most what a value's tag and length add to it.
pub const FRAMING_BYTES: usize = 5;
/// Shorter strings stay whole. They include every number, date and time.
const SHORTEST_CUT: usize = 64;

/// Removes and returns about the first `room` bytes of a value, unless it fits or cannot be cut.
pub fn split_off_head(value: &mut Value, room: usize) -> Option<Value> {
    let room = room.max(SHORTEST_CUT);
    let head = match value.kind.as_mut()? {
        Kind::StringValue(text) if text.len() > room => {
            let tail = text.split_off(text.floor_char_boundary(room));
            Kind::StringValue(std::mem::replace(text, tail))
        }
        Kind::ListValue(list) => {
            Kind::ListValue(ListValue { values: split_list(&mut list.values, room)? })
        }
        _ => return None,
    };
    Some(Value { kind: Some(head) })
}

fn split_list(elements: &mut Vec<Value>, mut room: usize) -> Option<Vec<Value>> {
    let mut fits = |element: &Value| {
        room.checked_sub(element.encoded_len() + FRAMING_BYTES).map(|left| room = left).is_some()
    };
    let first_too_large = elements.iter().position(|element| !fits(element))?;
    if let Some(part) = split_off_head(&mut elements[first_too_large], room) {
        return Some(elements.drain(..first_too_large).chain([part]).collect());
    }
    if first_too_large + 1 == elements.len() {
        return None;
    }
    let head: Vec<_> = elements.drain(..=first_too_large).collect();
    // Something empty for the client to join to the head's last element.
    let filler = match head[first_too_large].kind {
        Some(Kind::StringValue(_)) => Some(Kind::StringValue(String::new())),
        Some(Kind::ListValue(_)) => Some(Kind::ListValue(ListValue::default())),
        _ => None,
    };
    elements.splice(..0, filler.map(|kind| Value { kind: Some(kind) }));
    Some(head)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The rule in the comments of `PartialResultSet`.
    fn join(head: &mut Value, tail: Value) {
        match (head.kind.as_mut().unwrap(), tail.kind.unwrap()) {
            (Kind::StringValue(head), Kind::StringValue(tail)) => head.push_str(&tail),
            (Kind::ListValue(head), Kind::ListValue(tail)) => {
                let mut tail = tail.values.into_iter();
                if let Some(last @ Value { kind: Some(Kind::StringValue(_) | Kind::ListValue(_)) }) =
                    head.values.last_mut()
                    && let Some(first) = tail.next()
                {
                    join(last, first);
                }
                head.values.extend(tail);
            }
            parts => panic!("cannot join {parts:?}"),
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = prop::collection::vec(any::<char>(), 0..90).prop_map(String::from_iter);
        let leaf = prop_oneof![
            Just(Kind::NullValue(0)),
            Just(Kind::NumberValue(1.5)),
            Just(Kind::StringValue("12".into())),
            text.prop_map(Kind::StringValue),
        ];
        leaf.prop_map(Value::from).prop_recursive(3, 200, 30, |inner| {
            prop::collection::vec(inner, 0..30)
                .prop_map(|values| Kind::ListValue(ListValue { values }).into())
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn chunks_are_small_and_join_to_the_value(value in values(), room in 0..400usize) {
            let (mut rest, mut chunks) = (value.clone(), Vec::new());
            while let Some(head) = split_off_head(&mut rest, room) {
                chunks.push(head);
            }
            chunks.push(rest);
            prop_assert!(chunks.iter().all(|chunk| chunk.encoded_len() <= room + 5 * SHORTEST_CUT));
            let mut joined = chunks.remove(0);
            chunks.into_iter().for_each(|chunk| join(&mut joined, chunk));
            prop_assert_eq!(joined, value);
        }
    }
}
