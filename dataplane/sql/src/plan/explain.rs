//! A plan as the API shows it, with Spanner's names for the operators that match its own.

use std::{collections::BTreeMap, time::Duration};

use prost_types::Struct;
use toji_proto::google::spanner::v1::{
    PlanNode, QueryPlan,
    plan_node::{self, ChildLink, ShortRepresentation},
};
use toji_schema::Value;

use super::{
    Equal, Expr, Join, JoinMethod, Kind, Node, Op, Reducer, Scan, Seek, SetOperator, Slot, SortKey,
    Subquery,
};
use crate::{Parameter, Profile, execute::Effort};

pub fn explain(root: &Node, parameters: &[Parameter], profile: Option<&Profile>) -> QueryPlan {
    let parameters = parameters.iter().map(|parameter| format!("@{}", parameter.name));
    let mut names: BTreeMap<Slot, String> = parameters.enumerate().collect();
    root.visit(&mut |node| {
        if let Kind::Scan(scan) = &node.kind {
            let columns = scan
                .table
                .columns
                .iter()
                .map(|column| format!("{}.{}", scan.table.name, column.name));
            names.extend(scan.slots().zip(columns));
        }
    });
    let mut writer = Writer { nodes: Vec::new(), names, profile };
    writer.node(root);
    QueryPlan { plan_nodes: writer.nodes, ..QueryPlan::default() }
}

struct Writer<'a> {
    nodes: Vec<PlanNode>,
    names: BTreeMap<Slot, String>,
    profile: Option<&'a Profile>,
}

/// Expressions that an operator shows, each under its role.
type Details = Vec<(&'static str, String)>;

fn record<'a>(fields: impl IntoIterator<Item = (&'a str, prost_types::Value)>) -> Struct {
    Struct { fields: fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect() }
}

fn nested(fields: Struct) -> prost_types::Value {
    prost_types::Value { kind: Some(prost_types::value::Kind::StructValue(fields)) }
}

fn text(value: impl ToString) -> prost_types::Value {
    Value::from(value.to_string()).to_wire()
}

impl Writer<'_> {
    fn push(&mut self, kind: plan_node::Kind, name: &str) -> usize {
        let index = self.nodes.len();
        let (kind, display_name) = (kind.into(), name.to_owned());
        self.nodes.push(PlanNode { index: index as i32, kind, display_name, ..Default::default() });
        index
    }

    fn link(&mut self, parent: usize, child: usize, role: &str) {
        let link =
            ChildLink { child_index: child as i32, r#type: role.into(), ..Default::default() };
        self.nodes[parent].child_links.push(link);
    }

    fn node(&mut self, node: &Node) -> usize {
        let (name, details) = self.describe(&node.kind);
        let index = self.push(plan_node::Kind::Relational, name);
        self.nodes[index].metadata = match &node.kind {
            Kind::Scan(scan) => Some(scan_metadata(scan)),
            Kind::Distribute(fragment) => fragment.reducer.as_ref().map(reducer_metadata),
            _ => None,
        };
        self.nodes[index].execution_stats =
            self.profile.map(|profile| statistics(&node.kind, profile.of(node.id)));
        for (position, input) in node.inputs.iter().enumerate() {
            let roles = match &node.kind {
                Kind::Join(Join { method: Some(JoinMethod::Apply), .. }) => ["Input", "Map"],
                Kind::Join(Join { method: Some(JoinMethod::Hash), .. }) => ["Probe", "Build"],
                _ => ["", ""],
            };
            let child = self.node(input);
            self.link(index, child, roles.get(position).unwrap_or(&""));
        }
        for (role, description) in details.into_iter().filter(|detail| !detail.1.is_empty()) {
            let child = self.push(plan_node::Kind::Scalar, "Function");
            let short = ShortRepresentation { description, ..Default::default() };
            self.nodes[child].short_representation = Some(short);
            self.link(index, child, role);
        }
        for Subquery { plan, .. } in node.kind.expressions().flat_map(Expr::subqueries) {
            let subquery = self.push(plan_node::Kind::Scalar, "Subquery");
            let child = self.node(plan);
            self.link(index, subquery, "Scalar");
            self.link(subquery, child, "");
        }
        index
    }

    fn describe(&self, kind: &Kind) -> (&'static str, Details) {
        match kind {
            Kind::Values { slots, .. } if slots.is_empty() => ("Unit Relation", vec![]),
            Kind::Values { .. } => ("Values", vec![]),
            Kind::Scan(scan) => {
                let seeks: Vec<_> = scan.seeks.iter().map(|seek| self.seek(scan, seek)).collect();
                let residual = ("Residual Condition", self.list(&scan.filter, " AND "));
                ("Scan", vec![("Seek Condition", seeks.join(" OR ")), residual])
            }
            Kind::Unnest { array, .. } => ("Array Unnest", vec![("Array", self.expr(array))]),
            Kind::Filter(all) => ("Filter", vec![("Condition", self.list(all, " AND "))]),
            Kind::Compute(columns) => {
                let column = |(slot, value): &(Slot, Expr)| {
                    ("Column", format!("{} := {}", self.name(*slot), self.expr(value)))
                };
                ("Compute", columns.iter().map(column).collect())
            }
            Kind::Join(join) => {
                let name = match (join.method, join.keeps) {
                    (Some(JoinMethod::Apply), [false, _]) => "Cross Apply",
                    (Some(JoinMethod::Apply), _) => "Outer Apply",
                    (Some(JoinMethod::Merge), _) => "Merge Join",
                    (_, [false, false]) => "Hash Join",
                    _ => "Outer Hash Join",
                };
                let keys = join.keys.iter().map(|pair| ("Condition", self.list(pair, " = ")));
                (name, keys.chain([("Residual Condition", self.list(&join.on, " AND "))]).collect())
            }
            Kind::Aggregate(aggregate) => {
                let keys = aggregate.keys.iter().map(|(_, key)| ("Key", self.expr(key)));
                let calls = aggregate.calls.iter().map(|call| {
                    let (slot, args) = (self.name(call.slot), self.list(&call.args, ", "));
                    ("Agg", format!("{slot} := {}({args})", call.name))
                });
                let streams = aggregate.streams == Some(true);
                (
                    if streams { "Stream Aggregate" } else { "Hash Aggregate" },
                    keys.chain(calls).collect(),
                )
            }
            Kind::Sort { keys, keep } => {
                let key = |key: &SortKey| {
                    ("Key", self.expr(&key.value) + if key.descending { " DESC" } else { "" })
                };
                (
                    if keep.is_empty() { "Sort" } else { "Sort Limit" },
                    keys.iter().map(key).collect(),
                )
            }
            Kind::Limit(terms) => ("Limit", vec![("Count", self.list(terms, " OFFSET "))]),
            Kind::Set { operator: SetOperator::Union, .. } => ("Union All", vec![]),
            Kind::Set { operator: SetOperator::Intersect, .. } => ("Intersect", vec![]),
            Kind::Set { operator: SetOperator::Except, .. } => ("Except", vec![]),
            Kind::Distribute(_) => ("Distributed Union", vec![]),
            Kind::Sample { size, .. } => ("Sample", vec![("Size", self.expr(size))]),
        }
    }

    fn seek(&self, scan: &Scan, seek: &Seek) -> String {
        let equal = seek.equal.iter().map(|(equal, value)| match equal {
            Equal::To => ("=", value),
            Equal::Same => ("IS", value),
            Equal::AnyOf => ("IN", value),
        });
        let key: Vec<_> = scan.key_slots().collect();
        let bounds =
            seek.bounds.iter().zip([[">", ">="], ["<", "<="]]).filter_map(|(bound, signs)| {
                let bound = bound.as_ref()?;
                Some((key[seek.equal.len()], (signs[usize::from(bound.inclusive)], &bound.value)))
            });
        let term =
            |(slot, (sign, value))| format!("{} {sign} {}", self.name(slot), self.expr(value));
        key.iter().copied().zip(equal).chain(bounds).map(term).collect::<Vec<_>>().join(" AND ")
    }

    fn name(&self, slot: Slot) -> String {
        self.names.get(&slot).cloned().unwrap_or_else(|| format!("$v{slot}"))
    }

    fn list(&self, all: &[Expr], between: &str) -> String {
        all.iter().map(|expr| self.expr(expr)).collect::<Vec<_>>().join(between)
    }

    fn expr(&self, expr: &Expr) -> String {
        let args = |between: &str| self.list(&expr.args, between);
        match &expr.op {
            Op::Const(value) => value.to_string().chars().take(100).collect(),
            Op::Slot(slot) => self.name(*slot),
            Op::Call(call) if call.function.is_operator && expr.args.len() == 2 => {
                format!("({})", args(&format!(" {} ", call.function.name)))
            }
            Op::Call(call) => format!("{}({})", call.function.name, args(", ")),
            Op::Cast { .. } => format!("CAST({} AS {})", args(""), expr.ty),
            Op::Array => format!("[{}]", args(", ")),
            Op::Struct => format!("STRUCT({})", args(", ")),
            Op::Field(position) => format!("{}.{position}", args("")),
            Op::ProtoField { field, .. } => format!("{}.{}", args(""), field.name()),
            Op::ProtoSet(_) => format!("REPLACE_FIELDS({})", args(", ")),
            Op::Logic { decider } => format!("({})", args(if *decider { " OR " } else { " AND " })),
            Op::Case => format!("CASE({})", args(", ")),
            Op::Coalesce => format!("COALESCE({})", args(", ")),
            Op::Let(_) => format!("WITH({})", args(", ")),
            Op::Subquery(subquery) => format!("{:?} subquery", subquery.kind),
            Op::System(table) => table.name(),
            Op::Sequence { sequence, .. } => {
                format!("SEQUENCE {}", sequence.name.as_deref().unwrap_or("of an identity column"))
            }
        }
    }
}

fn scan_metadata(scan: &Scan) -> Struct {
    let is_full = scan
        .seeks
        .iter()
        .any(|seek| seek.equal.is_empty() && seek.bounds.iter().all(Option::is_none));
    let flags = [
        ("Full scan", is_full),
        ("Reverse", scan.reverse),
        ("Exclusive", scan.exclusive),
        ("With interleaved rows", !scan.riders.is_empty()),
    ];
    let (kind, target) = match scan.index() {
        Some(index) => ("IndexScan", &index.name),
        None => ("TableScan", &scan.table.name),
    };
    let flags = flags.into_iter().filter(|flag| flag.1).map(|(name, _)| (name, text(true)));
    record([("scan_type", text(kind)), ("scan_target", text(target))].into_iter().chain(flags))
}

fn reducer_metadata(reducer: &Reducer) -> Struct {
    let name = match reducer {
        Reducer::First(_) => "Local limit",
        Reducer::Top { .. } => "Local sort limit",
        Reducer::Groups(_) => "Local aggregate",
    };
    record([(name, text(true))])
}

fn statistics(kind: &Kind, effort: Effort) -> Struct {
    let figure = |total, unit| nested(record([("total", total), ("unit", text(unit))]));
    let time = |time: Duration| figure(text(format!("{:.3}", time.as_secs_f64() * 1e3)), "msecs");
    let mut figures = vec![
        ("rows", figure(text(effort.rows), "rows")),
        ("latency", time(effort.latency)),
        ("cpu_time", time(effort.busy)),
        ("execution_summary", nested(record([("num_executions", text(effort.executions))]))),
    ];
    match kind {
        Kind::Scan(_) => figures.extend([
            ("scanned_rows", figure(text(effort.scanned), "rows")),
            ("filtered_rows", figure(text(effort.scanned.saturating_sub(effort.rows)), "rows")),
        ]),
        Kind::Distribute(_) => figures.push(("remote_calls", figure(text(effort.pages), "calls"))),
        _ => {}
    }
    if effort.spilled_rows > 0 {
        figures.push(("rows_spooled", figure(text(effort.spilled_rows), "rows")));
    }
    record(figures)
}
