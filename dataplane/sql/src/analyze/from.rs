//! The FROM clause.

use std::sync::Arc;

use toji_schema::{Error, Field, Result, Table, Type, Value};

use super::{
    Analyzer, Relation,
    scope::{Column, Names, Scope},
};
use crate::{
    SysTable, information_schema,
    plan::{Expr, Kind, Node, Op, Scan},
    syntax::{
        ast::{self, Hint, JoinKind, Name, Sample, Source, SourceKind},
        suggestion,
    },
};

impl Analyzer<'_> {
    /// An array may refer to the items on its `left`, where nothing else can.
    pub(super) fn source(
        &mut self,
        source: &Source,
        outer: &Scope<'_>,
        left: Option<&Scope<'_>>,
    ) -> Result<(Node, Names)> {
        let lateral = left.unwrap_or(outer);
        let rows = match &source.kind {
            SourceKind::Unnest(array) => self.unnest_source(array, source, lateral),
            SourceKind::Path(path) if is_field_path(path, lateral) => {
                self.field_path(path, source, lateral)
            }
            _ if source.offset.is_some() => {
                self.fail(source.at, "WITH OFFSET can only be used with an array")
            }
            SourceKind::Path(name) => self.named_source(name, source),
            SourceKind::Query(query) => {
                self.query(query, outer).and_then(|rows| self.names_of(rows, source, None))
            }
            SourceKind::Joins(first, joins) => self.joins(first, joins, outer),
            SourceKind::Refused(feature) => {
                Err(self.place(source.at, Error::unimplemented(feature)))
            }
        };
        match &source.sample {
            Some(sample) => self.sample(rows?, sample),
            None => rows,
        }
    }

    fn names_of(
        &mut self,
        relation: Relation,
        source: &Source,
        name: Option<&Name>,
    ) -> Result<(Node, Names)> {
        self.table_hints(&source.hints, None)?;
        let alias = source.alias.as_ref().or(name).map(Name::last);
        let names = match relation.is_value {
            true => self.names_of_value(alias, relation.columns[0].read())?,
            false => Names::of_columns(alias, relation.named_columns()),
        };
        Ok((relation.node, names))
    }

    fn named_source(&mut self, name: &Name, source: &Source) -> Result<(Node, Names)> {
        let relation = if let Some(relation) = self.with_query(name)? {
            relation
        } else if let Some(view) = self.schema.view_named(&name.text) {
            self.uses.definitions.insert(view.name.clone());
            self.view(&view.sql)?
        } else if let Some(rows) = self.system_table(name)? {
            self.rows_of_array(rows)?
        } else {
            let table = self.table(name)?;
            let (node, row) = self.scan(&table, &source.hints)?;
            return Ok((
                node,
                Names::of_table(source.alias.as_ref().unwrap_or(name).last(), &table, row),
            ));
        };
        self.names_of(relation, source, Some(name))
    }

    /// The rows of a table of INFORMATION_SCHEMA or SPANNER_SYS, as an array of structs.
    fn system_table(&mut self, name: &Name) -> Result<Option<Expr>> {
        let upper = name.text.to_ascii_uppercase();
        let of_rows = |fields: &[Field]| Type::array(Type::Struct(fields.into()));
        if upper.starts_with("SPANNER_SYS.") {
            let missing =
                || self.place(name.at, Error::unimplemented(format!("the table {upper}")));
            let table = SysTable::all().find(|table| table.name() == upper).ok_or_else(missing)?;
            return Ok(Some(Expr::new(Op::System(table), Vec::new(), of_rows(&table.columns()))));
        }
        let Some(table) = upper.strip_prefix("INFORMATION_SCHEMA.") else { return Ok(None) };
        if self.text.is_none() {
            return self.fail(name.at, "A view cannot read INFORMATION_SCHEMA");
        }
        let Some((fields, rows)) = information_schema::read(self.schema, table)? else {
            let hint = suggestion(table, information_schema::table_names());
            return self.fail(name.at, format!("Table not found: {}{hint}", name.text));
        };
        Ok(Some(Expr::constant(rows, of_rows(&fields))))
    }

    pub(super) fn table(&mut self, name: &Name) -> Result<Arc<Table>> {
        let Some(table) = self.schema.table_named(&name.text) else {
            let views = self.schema.views.iter().map(|view| &*view.name);
            let hint =
                suggestion(&name.text, self.schema.tables().map(|table| &*table.name).chain(views));
            return self.fail(name.at, format!("Table not found: {}{hint}", name.text));
        };
        if !self.uses.tables.contains(&table.tag()) {
            self.uses.tables.push(table.tag());
        }
        Ok(table.clone())
    }

    /// A scan of the whole table, and the slot of its first column.
    pub(super) fn scan(&mut self, table: &Arc<Table>, hints: &[Hint]) -> Result<(Node, usize)> {
        let row = self.new_slots(table.columns.len());
        let mut scan = Scan::new(table.clone(), row);
        scan.exclusive = self.exclusive;
        self.table_hints(hints, Some(&mut scan))?;
        for (column, value) in self.generated_columns(table, row)? {
            let mut layouts =
                table.indexes.iter().map(|index| &index.layout).chain([&table.layout]);
            if layouts.any(|layout| layout.key_position(column).is_some()) {
                scan.generated_keys.push((row + column, value.clone()));
            }
            if table.columns[column].is_virtual() {
                scan.computed.push((row + column, value));
            }
        }
        Ok((Node::new(Kind::Scan(Box::new(scan)), Vec::new()), row))
    }

    fn unnest_source(
        &mut self,
        ast: &ast::Expr,
        source: &Source,
        scope: &Scope<'_>,
    ) -> Result<(Node, Names)> {
        let array = self.without_aggregates("UNNEST", |this| this.flattened(ast, scope))?;
        self.array_source(array, source, None)
    }

    fn field_path(
        &mut self,
        path: &Name,
        source: &Source,
        scope: &Scope<'_>,
    ) -> Result<(Node, Names)> {
        let array = self.flattened_names(path, scope)?;
        self.array_source(array, source, Some(path))
    }

    fn array_source(
        &mut self,
        array: Expr,
        source: &Source,
        name: Option<&Name>,
    ) -> Result<(Node, Names)> {
        self.table_hints(&source.hints, None)?;
        if array.ty.element().is_none() {
            return self.fail(
                source.at,
                format!("Values referenced in UNNEST must be arrays, and not {}", array.ty),
            );
        }
        let (node, element, offset) = self.unnest(array);
        let mut names =
            self.names_of_value(source.alias.as_ref().or(name).map(Name::last), element)?;
        names.columns.extend(source.offset.as_ref().map(|name| Column::new(&name.text, offset)));
        Ok((node, names))
    }

    fn sample(&mut self, (node, names): (Node, Names), sample: &Sample) -> Result<(Node, Names)> {
        let (method, ty) =
            if sample.percent { ("BERNOULLI", Type::Float64) } else { ("RESERVOIR", Type::Int64) };
        if !sample.method.is(method) {
            return self.fail(
                sample.method.at,
                "TABLESAMPLE takes BERNOULLI (n PERCENT) or RESERVOIR (n ROWS)",
            );
        }
        let size = Box::new(self.row_count(&sample.size, &ty)?);
        if matches!(size.as_constant(), Some(Value::Float64(percent)) if !(0.0..=100.0).contains(percent))
        {
            return self.fail(sample.size.at, "PERCENT must be in the range [0, 100]");
        }
        Ok((node.then(Kind::Sample { size, percent: sample.percent }), names))
    }

    fn joins(
        &mut self,
        first: &Source,
        joins: &[ast::Join],
        outer: &Scope<'_>,
    ) -> Result<(Node, Names)> {
        let (mut node, mut names) = self.source(first, outer, None)?;
        for join in joins {
            self.joins += 1;
            self.check_size(node.traits, join.right.at)?;
            let left = outer.within(names);
            let right = self.source(&join.right, outer, Some(&left))?;
            (node, names) = self.join((node, left.names), right, join, outer)?;
        }
        Ok((node, names))
    }

    fn join(
        &mut self,
        left: (Node, Names),
        right: (Node, Names),
        ast: &ast::Join,
        outer: &Scope<'_>,
    ) -> Result<(Node, Names)> {
        let ((left, mut names), (right, mut right_names), at) = (left, right, ast.right.at);
        let is_array = matches!(right.kind, Kind::Unnest { .. });
        if ast.kind != JoinKind::Cross && ast.on.is_none() && ast.using.is_empty() && !is_array {
            return self.fail(at, "JOIN must have an immediately following ON or USING clause");
        }
        let keeps_right = matches!(ast.kind, JoinKind::Right | JoinKind::Full);
        if keeps_right && right.reads().iter().any(|slot| left.output.contains(slot)) {
            return self.fail(
                at,
                "An array that refers to the left side is not allowed in a RIGHT or FULL JOIN",
            );
        }
        let mut join = self.join_hints(&ast.hints)?;
        let (mut shared, mut merged) = (Vec::new(), Vec::new());
        for name in &ast.using {
            let (a, b) = (
                self.take_using(&mut names, name, "left")?,
                self.take_using(&mut right_names, name, "right")?,
            );
            join.on.push(self.apply("=", vec![a.clone(), b.clone()], name.at)?);
            shared.push(Column::new(
                &name.text,
                match ast.kind {
                    JoinKind::Right => b,
                    JoinKind::Full => {
                        let (slot, value) = merged.push_mut((
                            self.new_slot(),
                            self.apply("COALESCE", vec![a, b], name.at)?,
                        ));
                        Expr::slot(*slot, value.ty.clone())
                    }
                    _ => a,
                },
            ));
        }
        if let Some(range) =
            right_names.ranges.iter().find(|range| names.range(&range.name).is_some())
        {
            return self
                .fail(at, format!("Duplicate table alias {} in the same FROM clause", range.name));
        }
        names.ranges.extend(right_names.ranges);
        names.columns =
            shared.into_iter().chain(names.columns).chain(right_names.columns).collect();
        let scope = outer.within(names);
        join.on.extend(self.condition(ast.on.as_ref(), "JOIN ON clause", &scope)?);
        join.keeps =
            [!matches!(ast.kind, JoinKind::Cross | JoinKind::Inner), ast.kind == JoinKind::Full];
        if ast.kind == JoinKind::Right {
            join.build_left = join.build_left.map(|left| !left);
            return Ok((right.join(left, join), scope.names));
        }
        Ok((left.join(right, join).compute(merged), scope.names))
    }

    /// Removes from one side of a join a name that USING makes common to both.
    fn take_using(&mut self, names: &mut Names, name: &Name, side: &str) -> Result<Expr> {
        let Some(value) = names.find(&name.text).map_err(|error| self.place(name.at, error))?
        else {
            return self.fail(
                name.at,
                format!("Column {} in USING clause not found on {side} side of join", name.text),
            );
        };
        names.columns.retain(|column| !column.is(&name.text));
        names.ranges.retain(|range| !name.is(&range.name));
        Ok(value)
    }
}

/// Whether a path in FROM begins with a name that is in scope, and so leads to an array.
fn is_field_path(path: &Name, scope: &Scope<'_>) -> bool {
    path.text.split_once('.').is_some_and(|(first, _)| scope.level_of(first).is_some())
}
