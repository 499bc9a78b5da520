//! Joins of a row with the rows that are stored within it.

use toji_schema::Tag;

use crate::plan::{Equal, JoinMethod, Kind, Node, Rider, Scan, Seek};

/// Whether all that `inner` reads for a row of `outer` shares the first `levels` of its key.
fn shares_levels(outer: &Scan, inner: &Scan, levels: usize) -> bool {
    let (own, other) = (&outer.layout().levels, &inner.layout().levels);
    let columns = own.get(levels).map_or(outer.layout().key.len(), |level| level.start);
    other.starts_with(&own[..levels])
        && inner.seeks.iter().all(|seek| {
            let given = seek.equal.iter().take_while(|(equal, _)| *equal != Equal::AnyOf);
            let given = given.map(|(_, value)| value.as_slot());
            given.take(columns).eq(outer.key_slots().take(columns).map(Some))
        })
}

/// If `node` looks up all the children of each row of a scan, has that scan read them too.
pub fn read_in_one_pass(node: &mut Node) {
    let Kind::Join(join) = &mut node.kind else { return };
    let (Some((_, parent)), Some((child_node, child))) =
        (node.inputs[0].leading_scan(), node.inputs[1].leading_scan())
    else {
        return;
    };
    let layout = parent.layout();
    let wants_all = |seek: &Seek| {
        seek.equal.len() == layout.key.len() && seek.bounds.iter().all(Option::is_none)
    };
    // With a filter on the parent, most children might be read for nothing.
    let rides = join.method == Some(JoinMethod::Apply)
        && !join.unbatched
        && parent.filter.is_empty()
        && !parent.reverse
        && parent.exclusive == child.exclusive
        && child.layout().levels.len() > layout.levels.len()
        && shares_levels(parent, child, layout.levels.len())
        && child.seeks.iter().all(wants_all);
    if rides {
        let rider = Rider { node: child_node.id, tag: child.layout().tag(), cells: child.cells };
        join.unbatched = true;
        let mut below = &mut node.inputs[0];
        while !below.inputs.is_empty() {
            below = &mut below.inputs[0];
        }
        if let Kind::Scan(parent) = &mut below.kind {
            parent.riders.push(rider);
        }
    }
}

/// The table whose root rows divide the plan: each row of the result comes from one root row
/// and what is interleaved in it, so disjoint ranges of root rows can be run apart.
pub fn partitioned_table(root: &Node) -> Option<Tag> {
    let (_, leading) = root.leading_scan()?;
    let mut is_local = leading.index.is_none();
    root.visit(&mut |node| {
        if let Kind::Scan(scan) = &node.kind {
            is_local &= std::ptr::eq(&**scan, leading) || shares_levels(leading, scan, 1);
        }
    });
    is_local.then(|| leading.table.tag())
}
