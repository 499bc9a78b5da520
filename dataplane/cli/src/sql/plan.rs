//! A query plan as a tree.

use prost_types::Struct;
use prost_types::value::Kind;
use toji_proto::google::spanner::v1::{PlanNode, QueryPlan};

pub fn tree(plan: &QueryPlan) -> String {
    let mut out = String::new();
    if let Some(root) = plan.plan_nodes.first() {
        draw(&plan.plan_nodes, root, "", "", &mut out);
    }
    out
}

fn field<'a>(fields: &'a Struct, path: &[&str]) -> Option<&'a str> {
    match (fields.fields.get(*path.first()?)?.kind.as_ref()?, &path[1..]) {
        (Kind::StringValue(text), []) => Some(text),
        (Kind::StructValue(inner), rest) => field(inner, rest),
        _ => None,
    }
}

fn draw(nodes: &[PlanNode], node: &PlanNode, role: &str, indent: &str, out: &mut String) {
    let mut notes = Vec::new();
    if let Some(metadata) = &node.metadata {
        let target = field(metadata, &["scan_type"]).zip(field(metadata, &["scan_target"]));
        notes.extend(target.map(|(kind, name)| {
            format!("{} {name}", kind.trim_end_matches("Scan").to_lowercase())
        }));
        let flags = metadata.fields.keys().filter(|name| field(metadata, &[name]) == Some("true"));
        notes.extend(flags.map(|name| name.to_lowercase()));
    }
    if let Some(stats) = &node.execution_stats {
        notes.extend(field(stats, &["rows", "total"]).map(|rows| format!("rows={rows}")));
        notes.extend(
            field(stats, &["execution_summary", "num_executions"])
                .map(|runs| format!("runs={runs}")),
        );
    }
    let role = if role.is_empty() { String::new() } else { format!("[{role}] ") };
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
    *out += &format!("{role}{}{notes}\n", node.display_name);

    // Children come after their parent, which also keeps a malformed plan from looping.
    let links = node.child_links.iter().filter(|link| link.child_index > node.index);
    let children =
        links.filter_map(|link| Some((&link.r#type, nodes.get(link.child_index as usize)?)));
    let (details, inputs): (Vec<_>, Vec<_>) =
        children.partition(|(_, child)| child.short_representation.is_some());
    for (role, child) in details {
        let (stem, text) =
            (if inputs.is_empty() { ' ' } else { '│' }, child.short_representation.clone());
        *out += &format!("{indent}{stem}  {role}: {}\n", text.unwrap_or_default().description);
    }
    for (at, (role, child)) in inputs.iter().enumerate() {
        let (branch, stem) =
            if at + 1 == inputs.len() { ("└─", ' ') } else { ("├─", '│') };
        *out += &format!("{indent}{branch} ");
        draw(nodes, child, role, &format!("{indent}{stem}  "), out);
    }
}
