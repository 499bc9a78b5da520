use std::sync::Arc;

use toji_proto::google::spanner::v1::QueryPlan;
use toji_schema::{Error, Field, Result, Schema, Tag, Type, Value};

use crate::{
    Host, Modification, Profile, Rows,
    analyze::{Analyzer, Uses},
    execute::{self, Run},
    optimize::{self, Optimizer},
    plan::{self, Dml, Kind, Node, Slot},
    settings::Settings,
    syntax::{self, ast},
};

/// A query or a DML statement, ready to run any number of times, from any number of threads.
///
/// It depends on nothing but its text, the declared types of its parameters and its schema.
#[derive(Debug)]
pub struct Plan {
    kind: StatementKind,
    root: Node,
    dml: Option<Dml>,
    columns: Vec<Field>,
    column_slots: Vec<Slot>,
    parameters: Vec<Parameter>,
    slots: usize,
    settings: Settings,
    uses: Uses,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatementKind {
    Query,
    Insert,
    Update,
    Delete,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub ty: Type,
    /// If not, its type was inferred from its use.
    pub declared: bool,
}

impl Plan {
    /// `declared` has the types of some of the parameters. Those of the others are inferred.
    pub fn new(schema: &Arc<Schema>, text: &str, declared: &[(String, Type)]) -> Result<Self> {
        Self::build(schema, text, declared, false)
    }

    /// A plan that reads no index, and that has a [`Self::partitioned_table`].
    pub fn partitioned(
        schema: &Arc<Schema>,
        text: &str,
        declared: &[(String, Type)],
    ) -> Result<Self> {
        let plan = Self::build(schema, text, declared, true)?;
        plan.partitioned_table().map(|_| plan)
    }

    fn build(
        schema: &Schema,
        text: &str,
        declared: &[(String, Type)],
        base_tables: bool,
    ) -> Result<Self> {
        let (statement, names) = syntax::parse(text)?;
        let settings = Settings::of(schema)?;
        let type_of = |name: &String| declared.iter().find(|own| own.0.eq_ignore_ascii_case(name));
        let mut types: Vec<_> =
            names.iter().map(|name| type_of(name).map(|own| own.1.clone())).collect();
        let (mut analyzer, analyzed) = loop {
            let mut analyzer = Analyzer::new(schema, &settings, Some(text), types.clone());
            analyzer.base_tables = base_tables;
            let analyzed = analyzer.statement(&statement)?;
            if types.iter().all(Option::is_some) {
                break (analyzer, analyzed);
            }
            // A parameter may have been used before its type was inferred, so begin again.
            types = analyzer.parameters.into_iter().map(|ty| ty.or(Some(Type::Int64))).collect();
        };
        let parameters = names.iter().zip(types.into_iter().flatten());
        let parameters: Vec<_> = parameters
            .map(|(name, ty)| Parameter {
                name: name.clone(),
                ty,
                declared: type_of(name).is_some(),
            })
            .collect();
        let (relation, dml) = analyzed;
        let column_slots: Vec<_> = relation.columns.iter().map(|column| column.slot).collect();
        let output = column_slots.iter().copied().chain(dml.iter().flat_map(Dml::slots)).collect();
        let root = Optimizer::new(&settings, parameters.len()).statement(relation.node, output);
        check_filtered_indexes(&root)?;
        let kind = match &statement {
            ast::Statement::Dml(_, dml) => match dml.action {
                ast::Action::Insert(_) => StatementKind::Insert,
                ast::Action::Update(_) => StatementKind::Update,
                ast::Action::Delete => StatementKind::Delete,
            },
            _ => StatementKind::Query,
        };
        let columns = relation.columns.iter().map(|column| column.field()).collect();
        let (slots, uses) = (analyzer.slots, std::mem::take(&mut analyzer.uses));
        Ok(Self { kind, root, dml, columns, column_slots, parameters, slots, settings, uses })
    }

    pub fn kind(&self) -> StatementKind {
        self.kind
    }

    /// Of a query's result, or of THEN RETURN.
    pub fn columns(&self) -> &[Field] {
        &self.columns
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// About how much memory it takes, with the views and the INFORMATION_SCHEMA rows in it.
    pub fn memory_bytes(&self) -> usize {
        let mut bytes = 0;
        self.root.visit(&mut |node| {
            bytes += size_of::<Node>() + node.output.len() * size_of::<Slot>();
            for expr in node.kind.expressions() {
                expr.visit(&mut |part| {
                    bytes += size_of::<plan::Expr>() + part.as_constant().map_or(0, Value::size);
                });
            }
        });
        2 * bytes
    }

    /// Every table that it reads or writes.
    pub fn tables(&self) -> &[Tag] {
        &self.uses.tables
    }

    /// Whether it has FOR UPDATE, which a read-only transaction must refuse.
    pub fn locks_for_update(&self) -> bool {
        self.uses.for_update
    }

    /// Whether it takes values from a sequence, which a read-only transaction must refuse.
    pub fn uses_sequences(&self) -> bool {
        self.uses.advances_sequence
    }

    /// If the statement can be partitioned, the table that drives it. A [`Host`] that clips each
    /// read to a range of whole root rows then runs one partition.
    pub fn partitioned_table(&self) -> Result<Tag> {
        let table = optimize::partitioned_table(&self.root).filter(|_| !self.uses.ordered);
        match self.kind {
            StatementKind::Query => table.ok_or_else(|| {
                Error::invalid(
                    "Query is not root partitionable: it must scan one table and those interleaved \
                     with it, with no ORDER BY, LIMIT or aggregate over them",
                )
            }),
            StatementKind::Insert => {
                Err(Error::invalid("INSERT is not supported in Partitioned DML"))
            }
            _ if !self.columns.is_empty() => {
                Err(Error::invalid("THEN RETURN is not supported in Partitioned DML"))
            }
            _ => table.ok_or_else(|| {
                Error::invalid(
                    "The statement is not fully partitionable, since it reads other rows",
                )
            }),
        }
    }

    /// Decodes the values of the parameters, in the order of [`Self::parameters`].
    pub fn bind(&self, params: Option<&prost_types::Struct>) -> Result<Vec<Value>> {
        // The values become the start of the frame, so they get room for all of it.
        let mut values = Vec::with_capacity(self.slots);
        for Parameter { name, ty, .. } in &self.parameters {
            let wire = params.and_then(|params| {
                let any_case = || params.fields.iter().find(|own| own.0.eq_ignore_ascii_case(name));
                params.fields.get(name).or_else(|| any_case().map(|own| own.1))
            });
            let wire = wire
                .ok_or_else(|| Error::invalid(format!("No parameter found for binding: {name}")))?;
            values.push(Value::from_wire(wire, ty).ok_or_else(|| {
                Error::invalid(format!("Invalid value for bind parameter {name}: Expected {ty}."))
            })?);
        }
        Ok(values)
    }

    fn run<'a>(&'a self, host: &'a dyn Host, mut params: Vec<Value>) -> Run<'a> {
        assert_eq!(params.len(), self.parameters.len(), "each parameter has a value");
        params.resize(self.slots, Value::Null);
        Run::new(host, &self.settings, params)
    }

    /// Starts a query.
    pub fn query<'a>(&'a self, host: &'a dyn Host, params: Vec<Value>) -> Rows<'a> {
        assert!(self.dml.is_none(), "DML is run by `modify`");
        Rows::new(&self.root, self.run(host, params))
    }

    /// Does all the reading of a DML statement, and returns what it would write.
    pub async fn modify(&self, host: &dyn Host, params: Vec<Value>) -> Result<Modification> {
        let dml = self.dml.as_ref().expect("a query is run by `query`");
        execute::modify(&self.root, dml, &self.column_slots, self.run(host, params)).await
    }

    /// The tree of operators, with what each did if there is a profile.
    pub fn explain(&self, profile: Option<&Profile>) -> QueryPlan {
        plan::explain(&self.root, &self.parameters, profile)
    }
}

fn check_filtered_indexes(root: &Node) -> Result<()> {
    let mut result = Ok(());
    root.visit(&mut |node| {
        if let Kind::Scan(scan) = &node.kind
            && let Some(index) = scan.index().filter(|_| scan.may_miss_rows)
        {
            result = Err(Error::invalid(format!(
                "Index {} leaves out rows with NULLs, so the query must too: add IS NOT NULL for \
                 each of its filtered columns",
                index.name
            )));
        }
    });
    result
}
