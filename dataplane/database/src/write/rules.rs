use std::sync::Arc;

use toji_schema::{Error, ForeignKey, Index, OnDelete, Result, Schema, Table, Tag, Value};
use toji_sql::{Host, RowExpr, RowRules};

/// All that a write to one table entails, worked out once for each version of the schema.
/// Each `Vec<bool>` has a flag for each column.
pub(crate) struct Rules {
    pub table: Arc<Table>,
    pub expressions: RowRules,
    /// The columns whose values bear on an index, a constraint or a stored generated column.
    pub constrained: Vec<bool>,
    /// The key's columns, and those that they are generated from.
    pub feeds_key: Vec<bool>,
    /// The enforced foreign keys that refer to this table, each with its own table.
    pub references: Vec<(Arc<Table>, ForeignKey)>,
    /// Whether any index or foreign key must follow the table's changes.
    pub is_tracked: bool,
    /// The table, and its descendants whose rows cannot outlive their parents.
    pub family: Vec<Tag>,
    /// Whether a range of the table's keys holds exactly what deleting those rows deletes.
    pub is_self_contained: bool,
}

impl Rules {
    pub fn new(schema: &Arc<Schema>, table: &Arc<Table>) -> Result<Self> {
        let expressions = RowRules::new(schema, table)?;
        let references = references_to(schema, table.tag());
        let references: Vec<_> =
            references.map(|(from, key)| (from.clone(), key.clone())).collect();
        let own_keys = || table.foreign_keys.iter().filter(|key| key.enforced);

        let indexed = table.indexes.iter().flat_map(|index| {
            let key = index.layout.key.iter().map(|part| part.column);
            key.chain(index.layout.cells.iter().copied()).chain(index.filtered_columns())
        });
        let kept = |column: &usize| {
            !table.columns[*column].is_virtual() || table.columns[*column].not_null
        };
        let constrained = indexed
            .chain(expressions.generated.iter().map(|(column, _)| *column).filter(kept))
            .chain(expressions.checks.iter().flat_map(|(_, check)| check.columns()).copied())
            .chain(own_keys().flat_map(|key| &key.columns).copied())
            .chain(references.iter().flat_map(|(_, key)| &key.referenced_columns).copied());
        let key = table.layout.key.iter().map(|part| part.column);

        let mut family = vec![table.tag()];
        for child in schema.tables() {
            if child.parent.is_some_and(|p| p.on_delete.is_some() && family.contains(&p.table)) {
                family.push(child.tag());
            }
        }
        Ok(Self {
            constrained: with_inputs(table, &expressions, constrained),
            feeds_key: with_inputs(table, &expressions, key),
            is_tracked: !table.indexes.is_empty()
                || !references.is_empty()
                || own_keys().count() > 0,
            is_self_contained: is_self_contained(schema, table.tag()),
            table: table.clone(),
            expressions,
            references,
            family,
        })
    }

    /// The generated columns that a write must evaluate, each after those that it uses.
    pub fn generated(&self) -> impl Iterator<Item = &(usize, RowExpr)> {
        self.expressions.generated.iter().filter(|(column, _)| self.constrained[*column])
    }

    /// Evaluates those of the `wanted` columns that are not stored.
    pub async fn compute_virtual(
        &self,
        host: &dyn Host,
        row: &mut [Value],
        wanted: &[usize],
    ) -> Result<()> {
        let needed = self.with_inputs(wanted);
        self.compute(host, row, |column| needed[column]).await
    }

    /// Flags these columns, and all that they are generated from.
    pub fn with_inputs(&self, columns: &[usize]) -> Vec<bool> {
        with_inputs(&self.table, &self.expressions, columns.iter().copied())
    }

    /// A stored row, with the virtual columns that indexes and constraints use.
    pub async fn decode(&self, host: &dyn Host, key: &[u8], cells: &[u8]) -> Result<Vec<Value>> {
        let mut row = self.table.layout.decode(&self.table, key, cells)?;
        self.compute(host, &mut row, |column| self.constrained[column]).await?;
        Ok(row)
    }

    /// Evaluates those of the `needed` columns that are not stored. Their inputs must be needed too.
    pub async fn compute(
        &self,
        host: &dyn Host,
        row: &mut [Value],
        needed: impl Fn(usize) -> bool,
    ) -> Result<()> {
        for (column, expression) in &self.expressions.generated {
            if needed(*column) && self.table.columns[*column].is_virtual() {
                row[*column] = expression.eval(host, row).await?;
            }
        }
        Ok(())
    }

    /// Refuses a row that fails one of the chosen CHECK constraints.
    pub async fn check(
        &self,
        host: &dyn Host,
        row: &[Value],
        chosen: impl Fn(&str, &RowExpr) -> bool,
    ) -> Result<()> {
        for (name, check) in &self.expressions.checks {
            if chosen(name, check) && check.eval(host, row).await? == Value::Bool(false) {
                return Err(Error::out_of_range(format!(
                    "Check constraint `{}`.`{name}` is violated for key ({})",
                    self.table.name,
                    toji_schema::list(self.table.layout.key_of(row))
                )));
            }
        }
        Ok(())
    }
}

fn references_to(schema: &Schema, table: Tag) -> impl Iterator<Item = (&Arc<Table>, &ForeignKey)> {
    schema.references_to(table).filter(|(_, key)| key.enforced)
}

/// Flags these columns, and all that they are generated from.
fn with_inputs(table: &Table, rules: &RowRules, columns: impl Iterator<Item = usize>) -> Vec<bool> {
    let mut flags = vec![false; table.columns.len()];
    columns.for_each(|column| flags[column] = true);
    for (column, expression) in rules.generated.iter().rev() {
        if flags[*column] {
            expression.columns().iter().for_each(|&input| flags[input] = true);
        }
    }
    flags
}

fn is_self_contained(schema: &Schema, root: Tag) -> bool {
    let mut hierarchy =
        schema.tables().filter(|table| table.layout.levels[0].tag == root).peekable();
    // An index may be interleaved by columns other than those that place its row.
    let stays_with_its_row = |table: &Table, index: &Index| {
        let width = schema.table(root).map_or(0, |root| root.layout.key.len());
        index.layout.levels[0].tag == root
            && index.layout.key.get(..width) == table.layout.key.get(..width)
    };
    let has_guest = |table: &Arc<Table>| {
        table.layout.levels[0].tag != root
            && table.indexes.iter().any(|index| index.layout.levels[0].tag == root)
    };
    hierarchy.peek().is_some()
        && !schema.tables().any(has_guest)
        && hierarchy.all(|table| {
            table.parent.is_none_or(|parent| parent.on_delete == Some(OnDelete::Cascade))
                && table.indexes.iter().all(|index| stays_with_its_row(table, index))
                && references_to(schema, table.tag()).next().is_none()
        })
}
