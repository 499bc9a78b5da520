//! Key ranges from conditions.

use toji_schema::{Type, Value};

use crate::{
    functions::operator,
    plan::{Bound, Equal, Expr, Op, Scan, Seek, Slot},
};

/// An OR of more branches is only a filter.
const MAX_BRANCHES: usize = 1000;

/// What one condition says of one column.
enum Term {
    Equal(Equal, Expr),
    /// The low bound or the high.
    Bound(usize, Bound),
}

struct Fact {
    column: Slot,
    term: Term,
    /// The position of the condition, if the term says all that it does.
    source: Option<usize>,
}

/// What some conditions say of the columns of a scan's table.
pub struct Facts {
    all: Vec<Fact>,
    /// For each condition that is an OR, the facts of each of its branches.
    alternatives: Vec<Vec<Vec<Fact>>>,
    /// The columns that cannot be NULL.
    pub not_null: Vec<Slot>,
}

impl Facts {
    pub fn of<'a>(scan: &Scan, conditions: impl Iterator<Item = &'a Expr>) -> Self {
        let own: Vec<_> = scan.slots().collect();
        let mut facts = Self { all: Vec::new(), alternatives: Vec::new(), not_null: Vec::new() };
        for (position, condition) in conditions.enumerate() {
            learn(condition, Some(position), &own, &mut facts.all);
            if condition.op == (Op::Logic { decider: true }) && condition.args.len() <= MAX_BRANCHES
            {
                let branch = |branch| {
                    let mut found = Vec::new();
                    learn(branch, None, &own, &mut found);
                    found
                };
                facts.alternatives.push(condition.args.iter().map(branch).collect());
            }
            facts.not_null.extend(null_rejected(condition));
        }
        for (column, formula) in &scan.generated_keys {
            facts.derive(*column, formula.clone(), &own);
        }
        facts
    }

    /// Learns the value of a generated column, if those of all that it reads are known.
    fn derive(&mut self, column: Slot, mut value: Expr, own: &[Slot]) {
        // Equal floats need not be the same: there are two zeros.
        let known = |part: &Expr| {
            self.all.iter().find_map(|fact| match &fact.term {
                Term::Equal(Equal::To | Equal::Same, known)
                    if Some(fact.column) == part.as_slot()
                        && part.ty.is_key_type()
                        && part.ty != Type::Float64
                        && !known.traits.waits =>
                {
                    Some(known.clone())
                }
                _ => None,
            })
        };
        let is_constant = !value.reads_any(own);
        value.replace(&known);
        if !is_constant && !value.reads_any(own) {
            self.all.push(Fact { column, term: Term::Equal(Equal::Same, value), source: None });
        }
    }

    /// The seek that the plain conditions give, and then those that each OR gives. With each come
    /// the positions of the conditions that it makes needless.
    pub fn seeks(&self, scan: &Scan) -> Vec<(Vec<Seek>, Vec<usize>)> {
        let (plain, used) = seek(scan, self.all.iter());
        let unions = self.alternatives.iter().map(|branches| {
            let seeks = branches.iter().map(|branch| seek(scan, branch.iter().chain(&self.all)).0);
            (seeks.collect(), Vec::new())
        });
        std::iter::once((vec![plain], used)).chain(unions).collect()
    }
}

/// The stored columns that a scan's filter holds equal to something that may differ at each run.
pub fn probes(scan: &Scan) -> Vec<(usize, Expr)> {
    let (own, mut facts): (Vec<_>, _) = (scan.slots().collect(), Vec::new());
    scan.filter.iter().for_each(|condition| learn(condition, None, &own, &mut facts));
    let probe = |fact: Fact| match fact.term {
        Term::Equal(Equal::To, value) if !value.traits.waits && value.as_constant().is_none() => {
            let column = fact.column.checked_sub(scan.first_slot);
            Some((column.filter(|column| scan.layout().holds(*column))?, value))
        }
        _ => None,
    };
    facts.into_iter().filter_map(probe).collect()
}

fn null_rejected(condition: &Expr) -> Vec<Slot> {
    match condition.as_call() {
        Some(("=" | "!=" | "<" | "<=" | ">" | ">=" | "LIKE" | "STARTS_WITH", args)) => {
            args.iter().filter_map(Expr::as_slot).collect()
        }
        Some(("IN", [value, _])) => value.as_slot().into_iter().collect(),
        Some(("NOT", [test])) => match test.as_call() {
            Some(("IS NULL", [value])) => value.as_slot().into_iter().collect(),
            _ => Vec::new(),
        },
        _ => condition.as_slot().into_iter().collect(),
    }
}

fn learn(condition: &Expr, source: Option<usize>, own: &[Slot], out: &mut Vec<Fact>) {
    if condition.op == (Op::Logic { decider: false }) {
        return condition.args.iter().for_each(|part| learn(part, None, own, out));
    }
    let Some((name, args)) = condition.as_call() else {
        let term = Term::Equal(Equal::To, Expr::constant(true, Type::Bool));
        return out.extend(condition.as_slot().map(|column| Fact { column, term, source }));
    };
    let is_outside = |value: &Expr| !value.traits.volatile && !value.reads_any(own);
    let (column, value, flipped) = match args {
        [column] if name == "IS NULL" => (column, &Expr::null(column.ty.clone()), false),
        [column, value] if is_outside(value) => (column, value, false),
        [value, column] if is_outside(value) => (column, value, true),
        _ => return,
    };
    if column.op == Op::Struct {
        return learn_fields(name, column, value, flipped, out);
    }
    let Some(slot) = column.as_slot().filter(|slot| own.contains(slot)) else { return };
    // A key cannot tell that NaN equals nothing, so a condition on a float also stays a filter.
    let source = source.filter(|_| column.ty != Type::Float64);
    let mut add = |term, source| out.push(Fact { column: slot, term, source });
    let bound = |side, value, inclusive| Term::Bound(side, Bound { value, inclusive });
    match (name, flipped) {
        ("=", _) => add(Term::Equal(Equal::To, value.clone()), source),
        ("IS NULL" | "$SAME", _) => add(Term::Equal(Equal::Same, value.clone()), source),
        ("IN", false) => add(Term::Equal(Equal::AnyOf, value.clone()), source),
        ("<" | "<=" | ">" | ">=", _) => {
            let side = usize::from(name.starts_with('<') != flipped);
            add(bound(side, value.clone(), name.ends_with('=')), source);
        }
        ("STARTS_WITH" | "LIKE", false) if column.ty == Type::String => {
            let is_pattern = name == "LIKE";
            let prefix = match value.as_constant() {
                _ if !is_pattern => value.clone(),
                Some(Value::String(pattern)) if pattern.starts_with(['%', '_']) => return,
                _ => operator("$PATTERN_PREFIX", vec![value.clone()]),
            };
            let end = operator("$AFTER_PREFIX", vec![prefix.clone()]);
            add(bound(0, prefix, true), None);
            add(bound(1, end, false), None);
        }
        _ => {}
    }
}

/// `(a, b) = x` and `(a, b) IN list` say something of each of `a` and `b`.
fn learn_fields(name: &str, columns: &Expr, value: &Expr, flipped: bool, out: &mut Vec<Fact>) {
    for (position, column) in columns.args.iter().enumerate() {
        let term = match (name, flipped) {
            ("=", _) => Term::Equal(Equal::To, value.clone().field(position)),
            ("IN", false) => {
                let args = vec![value.clone(), Expr::constant(position as i64, Type::Int64)];
                let fields =
                    Expr { ty: Type::array(column.ty.clone()), ..operator("$FIELDS", args) };
                Term::Equal(Equal::AnyOf, fields)
            }
            _ => return,
        };
        out.extend(column.as_slot().map(|column| Fact { column, term, source: None }));
    }
}

fn seek<'a>(scan: &Scan, facts: impl Iterator<Item = &'a Fact> + Clone) -> (Seek, Vec<usize>) {
    let (mut seek, mut used, mut lists) = (Seek::default(), Vec::new(), 0);
    for slot in scan.key_slots() {
        let facts = facts.clone().filter(|fact| fact.column == slot);
        let equal = facts.clone().filter_map(|fact| match &fact.term {
            Term::Equal(equal, value) => Some((*equal, value, fact.source)),
            Term::Bound(..) => None,
        });
        // From a second list on, the executor may give up, so the conditions stay filters.
        if let Some((equal, value, source)) = equal.min_by_key(|term| term.0 == Equal::AnyOf) {
            lists += usize::from(equal == Equal::AnyOf);
            used.extend(source.filter(|_| lists < 2));
            seek.equal.push((equal, value.clone()));
            continue;
        }
        for fact in facts {
            if let Term::Bound(side, bound) = &fact.term
                && seek.bounds[*side].is_none()
            {
                seek.bounds[*side] = Some(bound.clone());
                used.extend(fact.source.filter(|_| lists < 2));
            }
        }
        break;
    }
    (seek, used)
}
