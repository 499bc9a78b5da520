//! Values keep their order as keys, and come back whole from each of their forms.

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use toji_encoding::{
    Timestamp,
    key::{self, DatabaseId, Direction},
    record, row,
};
use toji_schema::*;

const ID: DatabaseId = DatabaseId(9);
const KEY_TYPES: [Type; 9] = {
    use Type::*;
    [Bool, Int64, Float64, Numeric, String, Bytes, Date, Timestamp, Uuid]
};

fn value(ty: &Type) -> BoxedStrategy<Value> {
    let most = 10i128.pow(38) - 1;
    let known = match ty {
        Type::Bool => any::<bool>().prop_map_into().boxed(),
        Type::Int64 => prop_oneof![any::<i64>(), -300..300i64].prop_map_into().boxed(),
        Type::Float32 => prop::num::f32::ANY.prop_map_into().boxed(),
        Type::Float64 => prop::num::f64::ANY.prop_map_into().boxed(),
        Type::Numeric => (-most..=most, 0..38u32)
            .prop_map(|(n, cut)| Numeric::from_scaled(n / 10i128.pow(cut)).into())
            .boxed(),
        Type::String => "[\0aé😀]{0,3}".prop_map_into().boxed(),
        Type::Bytes => vec(select(&[0u8, 1, 0xff][..]), 0..4).prop_map_into().boxed(),
        Type::Date => (Date::MIN.0..=Date::MAX.0).prop_map(|days| Date(days).into()).boxed(),
        Type::Timestamp => (Moment::MIN.nanos()..=Moment::MAX.nanos())
            .prop_map(|n| Moment::from_nanos(n).into())
            .boxed(),
        Type::Uuid => any::<u128>().prop_map(|bits| Uuid::from_u128(bits).into()).boxed(),
        Type::Interval => (-30..30i128, -40..40i128, any::<i64>())
            .prop_map(|(m, d, n)| Interval::new(m, d, n.into()).into())
            .boxed(),
        Type::Json => (prop::num::f64::NORMAL, "\\PC*")
            .prop_map(|(n, s)| (&Json::Array(vec![Json::Float(n), Json::String(s)])).into())
            .boxed(),
        _ => vec(value(ty.element().unwrap()), 0..4).prop_map(Value::array).boxed(),
    };
    prop_oneof![1 => Just(Value::Null), 6 => known].boxed()
}

/// A table whose key is its first columns, each after a tag of its own as if it were interleaved.
fn table(types: &[Type], directions: &[Direction]) -> Table {
    let layout = Layout {
        levels: (0..directions.len().max(1))
            .map(|start| Level { tag: start as u32 + 1, start })
            .collect(),
        key: directions
            .iter()
            .enumerate()
            .map(|(column, &direction)| KeyColumn { column, direction })
            .collect(),
        cells: (directions.len()..types.len()).collect(),
    };
    Table {
        name: "T".into(),
        synonym: None,
        columns: types
            .iter()
            .zip(0..)
            .map(|(ty, at)| Column::new(format!("c{at}"), at * 2, ty.clone()))
            .collect(),
        next_cell: 100,
        layout,
        parent: None,
        indexes: Vec::new(),
        foreign_keys: Vec::new(),
        checks: Vec::new(),
        deletion_policy: None,
    }
}

/// A table with two key columns and two others, and some rows.
fn table_with_rows() -> impl Strategy<Value = (Table, Vec<Vec<Value>>)> {
    let plain = || select([&KEY_TYPES[..], &[Type::Float32, Type::Json]].concat());
    let key = || select(KEY_TYPES.to_vec());
    let direction = || select(&[Direction::Ascending, Direction::Descending][..]);
    ((key(), key(), plain(), plain()), [direction(), direction()]).prop_flat_map(
        |((a, b, c, d), directions)| {
            let types = [a, b, c, Type::array(d)];
            (Just(table(&types, &directions)), vec(types.iter().map(value).collect::<Vec<_>>(), 3))
        },
    )
}

fn compare(table: &Table, a: &[Value], b: &[Value]) -> std::cmp::Ordering {
    let orders =
        table.layout.key.iter().zip(a.iter().zip(b)).map(|(part, (a, b))| match part.direction {
            Direction::Ascending => a.cmp(b),
            Direction::Descending => b.cmp(a),
        });
    orders.reduce(std::cmp::Ordering::then).unwrap_or(std::cmp::Ordering::Equal)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn keys_sort_as_their_values_do((table, rows) in table_with_rows()) {
        let key = |row: &[Value]| table.layout.stored_key(ID, table.layout.key_of(row));
        prop_assert_eq!(key(&rows[0]).cmp(&key(&rows[1])), compare(&table, &rows[0], &rows[1]));
    }

    #[test]
    fn a_range_holds_the_keys_between_its_bounds(
        (table, rows) in table_with_rows(),
        lengths in [0..3usize, 0..3usize],
        closed: [bool; 2],
        probe in 0..3usize,
    ) {
        let bound = |end: usize| KeyBound { prefix: rows[end][..lengths[end]].to_vec(), closed: closed[end] };
        let spans = KeySet { keys: vec![], ranges: vec![(bound(0), bound(1))] }.spans(ID, &table.layout);
        let key = table.layout.stored_key(ID, table.layout.key_of(&rows[probe]));
        let [from, to] = [0, 1].map(|end| compare(&table, &rows[probe], &bound(end).prefix));
        let is_inside = (from.is_gt() || from.is_eq() && closed[0]) && (to.is_lt() || to.is_eq() && closed[1]);
        prop_assert_eq!(spans.iter().any(|span| span.contains(&key)), is_inside);
    }

    #[test]
    fn rows_come_back_from_storage((table, rows) in table_with_rows()) {
        let (layout, mut cells, mut patch) = (&table.layout, Vec::new(), Vec::new());
        let key = layout.stored_key(ID, layout.key_of(&rows[0]));
        layout.put_cells(&mut cells, &table, &rows[0]);
        prop_assert_eq!(&layout.decode(&table, &key, &cells)?, &rows[0]);
        layout.put_patch(&mut patch, &table, &rows[1], |column| column == 3);
        let patched = layout.decode(&table, &key, &row::merge(&cells, &patch)?)?;
        prop_assert_eq!(patched, [&rows[0][..3], &rows[1][3..]].concat());
        prop_assert_eq!(record::decode::<Table>(&record::encode(&table))?, table);
    }

    #[test]
    fn damaged_rows_are_errors_or_rows_of_the_right_types((table, rows) in table_with_rows(), at: [usize; 2], byte: u8) {
        let mut stored = [table.layout.stored_key(ID, table.layout.key_of(&rows[0])), Vec::new()];
        table.layout.put_cells(&mut stored[1], &table, &rows[0]);
        let damaged = &mut stored[at[0] % 2];
        let position = at[1] % damaged.len().max(1);
        damaged.get_mut(position).into_iter().for_each(|old| *old = byte);
        match table.layout.decode(&table, &stored[0], &stored[1]) {
            Err(error) => prop_assert_eq!(error.code, Code::DataLoss),
            Ok(row) => for (value, column) in row.iter().zip(&table.columns).filter(|(_, c)| c.ty.is_key_type()) {
                prop_assert_eq!(Value::from_wire(&value.to_wire(), &column.ty), Some(value.clone()));
            },
        }
    }

    #[test]
    fn values_and_types_come_back_from_the_wire(
        (ty, original) in select([&KEY_TYPES[..], &[Type::Float32, Type::Json, Type::Interval]].concat())
            .prop_flat_map(|ty| (Just(Type::array(ty.clone())), value(&Type::array(ty)))),
    ) {
        prop_assert_eq!(Value::from_wire(&original.to_wire(), &ty), Some(original));
        prop_assert_eq!(Type::from_wire(&ty.to_wire())?, ty);
    }
}

#[test]
fn a_slot_is_filled_with_the_commit_timestamp() {
    let table = table(&[Type::Timestamp, Type::Timestamp], &[Direction::Descending]);
    let (pending, mut stored, mut cells) =
        (vec![Value::CommitTimestamp; 2], ID.prefix().to_vec(), Vec::new());
    let offsets = table.layout.put_key(&mut stored, table.layout.key_of(&pending));
    let numbers = table.layout.put_cells(&mut cells, &table, &pending);
    assert_eq!(table.layout.decode(&table, &stored, &cells).unwrap(), pending);
    key::fill_slot(&mut stored, offsets[0], Timestamp(1_500_000));
    let row = table.layout.decode(
        &table,
        &stored,
        &row::fill_slots(&cells, &numbers, Timestamp(1_500_000)),
    );
    assert_eq!(list(&row.unwrap()), "1970-01-01T00:00:01.5Z, 1970-01-01T00:00:01.5Z");
}

#[test]
fn wire_text_is_normalised_or_refused() {
    for (ty, text, expected) in [
        (Type::Numeric, "1.5e3", Some("1500")),
        (Type::Numeric, "1e-10", None),
        (Type::Numeric, "1e29", None),
        (Type::Date, "2021-02-29", None),
        (Type::Timestamp, "2020-01-01T00:00:00+01:00", None),
        (Type::Timestamp, wire::COMMIT_TIMESTAMP, None),
        (Type::Json, r#"{"b": 1e2, "a": 1, "b": 2}"#, Some(r#"{"a":1,"b":100.0}"#)),
        (Type::Json, "0.12345678901234567890", None),
        (Type::Json, "[1,]", None),
        (Type::Interval, "P14M1WT-90M0,5S", Some("P1Y2M7DT-1H-29M-59.5S")),
        (Type::Float64, "1", None),
    ] {
        let value = Value::from_wire(&Value::from(text).to_wire(), &ty);
        assert_eq!(value.map(|value| value.to_string()).as_deref(), expected, "{text}");
    }
}

#[test]
fn a_column_counts_characters() {
    let column =
        Column { max_length: Some(2), not_null: true, ..Column::new("c", 0, Type::String) };
    let accepted =
        ["éé".into(), "abc".into(), Value::Null].map(|value| column.check("T", &value).is_ok());
    assert_eq!(accepted, [true, false, false]);
}
