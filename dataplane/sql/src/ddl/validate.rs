//! The rules that every schema obeys.

use toji_schema::{
    Column, Error, ForeignKey, Index, KeyColumn, Layout, OnDelete, Result, Schema, Sequence, Table,
    Type, Value, limits,
};

use super::{changed_tables, require, routine, view};
use crate::{analyze::Analyzer, plan::Expr, settings::Settings};

const MAX_KEY_COLUMNS: usize = limits::KEY_COLUMNS.most;
const MAX_INTERLEAVING: usize = limits::INTERLEAVING.most;
const MAX_INDEXES: usize = limits::TABLE_INDEXES.most;

pub fn name(kind: &str, name: &str) -> Result<()> {
    let is_valid = name.len() <= limits::NAME_CHARACTERS.most
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_valid {
        Ok(())
    } else {
        Err(Error::invalid(format!("{kind} name not valid: {name:.140}.")))
    }
}

/// Checks the tables that changed. Unless the change `only_adds`, it may have broken what depends
/// on them, so that is checked too.
pub fn change(before: &Schema, schema: &Schema, only_adds: bool) -> Result<()> {
    limits::TABLES.check(schema.tables().count())?;
    limits::VIEWS.check(schema.views.len())?;
    limits::INDEXES.check(schema.tables().map(|table| table.indexes.len()).sum())?;
    let settings = Settings::of(schema)?;
    let rules = |table| Rules { schema, settings: &settings, table };
    let changed: Vec<_> = changed_tables(before, schema).collect();
    changed.iter().try_for_each(|table| rules(table).all())?;
    // A table may stand in the way of another's row deletion policy.
    if changed.iter().any(|table| table.parent.is_some() || !table.foreign_keys.is_empty()) {
        schema.tables().try_for_each(|table| rules(table).deletion_policy())?;
    }
    if only_adds {
        return Ok(());
    }
    let is_named = |sequence: &&Sequence| sequence.name.is_some();
    let touches_all = before.routines != schema.routines
        || before.proto_bundle != schema.proto_bundle
        || before.sequences.iter().filter(is_named).ne(schema.sequences.iter().filter(is_named));
    for table in schema.tables() {
        let parents = table.indexes.iter().map(|index| &index.layout).chain([&table.layout]);
        let referenced = table.foreign_keys.iter().map(|key| key.referenced_table);
        let mut others = parents.filter_map(Layout::parent).chain(referenced);
        if touches_all || others.any(|other| changed.iter().any(|table| table.tag() == other)) {
            rules(table).all().and_then(|()| rules(table).keeps_its_routines(before)).map_err(
                |error| {
                    Error::precondition(format!(
                        "The change would break table {}: {error}",
                        table.name
                    ))
                },
            )?;
        }
    }
    for own in &schema.routines {
        routine::analyze(schema, own).map_err(|error| {
            Error::precondition(format!("The change would break function {}: {error}", own.name))
        })?;
    }
    for view in schema.views.iter().filter(|view| before.views.contains(view)) {
        let broken = |why: String| {
            Error::precondition(format!("The change would break view {}: {why}", view.name))
        };
        let (columns, _) = view::analyze(schema, view).map_err(|error| broken(error.message))?;
        if columns != view::analyze(before, view)?.0 {
            return Err(broken("the type of a column would change".into()));
        }
    }
    Ok(())
}

/// Names a generated column or a check that reads this column, if any does.
pub fn expression_reading(schema: &Schema, table: &Table, column: usize) -> Result<Option<String>> {
    let settings = Settings::of(schema)?;
    let rules = Rules { schema, settings: &settings, table };
    for (what, sql, ty) in rules.row_expressions() {
        if rules
            .analyze(&what, |analyzer| analyzer.over_row(table, sql, ty, 0))?
            .0
            .reads_any(&[column])
        {
            return Ok(Some(what));
        }
    }
    Ok(None)
}

struct Rules<'a> {
    schema: &'a Schema,
    settings: &'a Settings,
    table: &'a Table,
}

impl<'a> Rules<'a> {
    fn all(&self) -> Result<()> {
        let Table { name, columns, layout, indexes, .. } = self.table;
        (0..columns.len()).try_for_each(|position| self.column(position))?;
        self.key(&layout.key, name, Error::invalid)?;
        self.expressions()?;
        if let Some(parent) = self.table.parent.and_then(|parent| self.schema.table(parent.table)) {
            require!(
                layout.levels.len() <= MAX_INTERLEAVING,
                "Table {name} is too deeply nested; the limit is {MAX_INTERLEAVING} tables."
            );
            let is_same = |own: &Column, wanted: &Column| {
                (&own.name, own.max_length, own.not_null)
                    == (&wanted.name, wanted.max_length, wanted.not_null)
            };
            self.begins_with_key_of(parent, &layout.key, name, is_same)?;
        }
        require!(
            indexes.len() <= MAX_INDEXES,
            "Table {name} has too many indexes; the limit is {MAX_INDEXES}."
        );
        self.table.foreign_keys.iter().try_for_each(|key| self.foreign_key(key))?;
        indexes.iter().try_for_each(|index| self.index(index))?;
        self.deletion_policy()
    }

    /// An expression, and whether it always gives the same value for one row.
    fn analyze(
        &self,
        what: &str,
        analyze: impl FnOnce(&mut Analyzer<'_>) -> Result<Expr>,
    ) -> Result<(Expr, bool)> {
        let mut analyzer = Analyzer::new(self.schema, self.settings, None, Vec::new());
        analyzer.new_slots(self.table.columns.len());
        let expr = analyze(&mut analyzer).map_err(|error| {
            Error::new(error.code, format!("Error in the expression of {what}: {error}"))
        })?;
        require!(valid: !analyzer.uses.subquery, "The expression of {what} cannot have a subquery.");
        let is_deterministic = !analyzer.uses.clock && !expr.traits.volatile;
        Ok((expr, is_deterministic))
    }

    fn column(&self, position: usize) -> Result<()> {
        let column = &self.table.columns[position];
        let (name, element) = (
            format!("{}.{}", self.table.name, column.name),
            column.ty.element().unwrap_or(&column.ty),
        );
        match element {
            Type::Struct(_) => {
                return Err(Error::invalid(format!("Column {name} cannot hold a STRUCT.")));
            }
            Type::Interval => {
                return Err(Error::invalid(format!("Column {name} cannot hold an INTERVAL.")));
            }
            Type::Proto(ty) | Type::Enum(ty) => {
                require!(
                    self.settings.named_type(ty).as_ref() == Some(element),
                    "Column {name} uses type {ty}, which must stay in the proto bundle."
                );
            }
            _ => {}
        }
        let sources =
            [column.default.is_some(), column.generated.is_some(), column.identity.is_some()];
        require!(
            sources.iter().filter(|has| **has).count() <= 1,
            "Column {name} can have only one of a default, an expression and an identity."
        );
        require!(
            column.identity.is_none() || column.ty == Type::Int64,
            "Identity column {name} must be an INT64."
        );
        let is_vector = matches!(column.ty.element(), Some(Type::Float32 | Type::Float64))
            && !sources.contains(&true);
        require!(
            column.vector_length.is_none() || is_vector,
            "Column {name} cannot have a vector_length: that is for a plain array of floats."
        );
        if column.allow_commit_timestamp {
            require!(
                column.ty == Type::Timestamp && column.generated.is_none(),
                "Column {name} cannot have allow_commit_timestamp: that is for a TIMESTAMP that is not generated."
            );
        }
        if column.is_virtual() {
            require!(
                !column.not_null && column.max_length.is_none(),
                "Column {name} is not stored, so it cannot be NOT NULL or have a length but MAX."
            );
        }
        let is_pending = |sql: &String| {
            let value = self
                .analyze(&format!("column {name}"), |analyzer| {
                    analyzer.constant_value(sql, self.table, position)
                })?
                .0;
            Ok::<_, Error>(value.as_constant() == Some(&Value::CommitTimestamp))
        };
        let default = column.default.as_ref().map(is_pending).transpose()?;
        require!(
            default != Some(false) || !column.allow_commit_timestamp,
            "The default of commit timestamp column {name} can only be PENDING_COMMIT_TIMESTAMP()."
        );
        if let Some(sql) = &column.on_update {
            let is_key = self.table.layout.key_position(position).is_some();
            require!(
                is_pending(sql)? && default == Some(true) && !is_key,
                "ON UPDATE and DEFAULT of column {name} must both be PENDING_COMMIT_TIMESTAMP(), and it cannot be a key."
            );
        }
        Ok(())
    }

    /// Each generated column and check: what to call it, its SQL and its type.
    fn row_expressions(&self) -> impl Iterator<Item = (String, &'a str, &'a Type)> + use<'a> {
        let generated = self.table.columns.iter().filter_map(|column| {
            Some((
                format!("generated column {}", column.name),
                &*column.generated.as_ref()?.sql,
                &column.ty,
            ))
        });
        generated.chain(
            self.table.checks.iter().map(|check| {
                (format!("check constraint {}", check.name), &*check.sql, &Type::Bool)
            }),
        )
    }

    /// Stored values and validated rows rest on what a function did, so that may not change.
    fn keeps_its_routines(&self, before: &Schema) -> Result<()> {
        for (what, sql, ty) in self.row_expressions() {
            let mut analyzer = Analyzer::new(self.schema, self.settings, None, Vec::new());
            let row = analyzer.new_slots(self.table.columns.len());
            analyzer.over_row(self.table, sql, ty, row)?;
            for name in &analyzer.uses.definitions {
                let is_same = before.routine_named(name) == self.schema.routine_named(name);
                require!(is_same, "Function {name} is used by {what}.");
            }
        }
        Ok(())
    }

    fn expressions(&self) -> Result<()> {
        let Table { columns, layout, indexes, .. } = self.table;
        let generated = (0..columns.len()).filter(|column| columns[*column].generated.is_some());
        let owners = generated.map(Some).chain(std::iter::repeat(None));
        let mut analyzer = Analyzer::new(self.schema, self.settings, None, Vec::new());
        let row = analyzer.new_slots(columns.len());
        // Whether each column is written, or is generated from one that is.
        let mut varies: Vec<_> = columns.iter().map(|column| column.generated.is_none()).collect();
        let formulas = analyzer.generated_columns(self.table, row);
        for (column, value) in formulas.iter().flatten() {
            varies[*column] = value.reads().iter().any(|slot| varies.get(*slot) == Some(&true));
        }
        for ((what, sql, ty), owner) in self.row_expressions().zip(owners) {
            let (expr, is_deterministic) =
                self.analyze(&what, |analyzer| analyzer.over_row(self.table, sql, ty, 0))?;
            let read: Vec<(usize, &Column)> = expr
                .reads()
                .into_iter()
                .filter_map(|slot| Some((slot, columns.get(slot)?)))
                .collect();
            let is_kept = owner.is_none_or(|own| {
                !columns[own].is_virtual() || indexes.iter().any(|index| index.layout.holds(own))
            });
            require!(
                valid: is_deterministic || !is_kept,
                "The expression of {what} is non-deterministic."
            );
            require!(
                read.iter().all(|(_, column)| !column.allow_commit_timestamp),
                "The expression of {what} cannot use a commit timestamp column."
            );
            require!(
                valid: owner.is_some() || formulas.is_err() || read.iter().any(|own| varies[own.0]),
                "The expression of {what} must use a column that is not generated."
            );
            if owner.is_some_and(|own| layout.key_position(own).is_some()) {
                let others: Vec<_> = read
                    .iter()
                    .filter(|(column, _)| layout.key_position(*column).is_none())
                    .collect();
                require!(
                    read.iter().all(|(_, column)| column.generated.is_none())
                        && others.len() <= 1
                        && others.iter().all(|(_, column)| column.default.is_none()),
                    "In a key, {what} may use no generated column, and only one column outside the key, which has no default."
                );
            }
        }
        formulas.map(drop)
    }

    fn key(&self, key: &[KeyColumn], owner: &str, wrong_type: fn(String) -> Error) -> Result<()> {
        require!(
            key.len() <= MAX_KEY_COLUMNS,
            "{owner} has too many key columns; the limit is {MAX_KEY_COLUMNS}."
        );
        for (position, part) in key.iter().enumerate() {
            let column @ Column { name, ty, .. } = &self.table.columns[part.column];
            if !ty.is_key_type() {
                return Err(wrong_type(format!(
                    "Column {name} has type {ty}, so it cannot be in the key of {owner}."
                )));
            }
            require!(
                valid: key[..position].iter().all(|other| other.column != part.column),
                "{owner} has column {name} in its key more than once."
            );
            require!(
                owner != self.table.name || !column.is_virtual(),
                "Key column {name} of {owner} must be STORED."
            );
        }
        Ok(())
    }

    fn begins_with_key_of(
        &self,
        parent: &Table,
        key: &[KeyColumn],
        owner: &str,
        is_alike: impl Fn(&Column, &Column) -> bool,
    ) -> Result<()> {
        for (position, part) in parent.layout.key.iter().enumerate() {
            let wanted = &parent.columns[part.column];
            let is_same = key.get(position).is_some_and(|own| {
                let column = &self.table.columns[own.column];
                own.direction == part.direction
                    && column.ty == wanted.ty
                    && is_alike(column, wanted)
            });
            require!(
                is_same,
                "Key column {} of {owner} must be {}'s key column {}, with the same type, length, nullability and order.",
                position + 1,
                parent.name,
                wanted.name
            );
        }
        Ok(())
    }

    fn index(&self, index: &Index) -> Result<()> {
        let name = &index.name;
        require!(valid: index.declared > 0, "Index {name} does not specify any key columns.");
        self.key(index.declared_key(), name, Error::precondition)?;
        for (position, column) in index.storing.iter().enumerate() {
            let own = &self.table.columns[*column].name;
            require!(
                self.table.layout.key_position(*column).is_none(),
                "Index {name} cannot store primary key column {own}."
            );
            let is_new = index.layout.key_position(*column).is_none()
                && !index.storing[..position].contains(column);
            require!(valid: is_new, "Index {name} already has column {own}.");
        }
        for column in &index.where_not_null {
            let (own, is_held) = (&self.table.columns[*column].name, index.layout.holds(*column));
            require!(valid: is_held, "Index {name} filters on column {own}, so it must store it.");
        }
        let Some(parent) = index.layout.parent().and_then(|parent| self.schema.table(parent))
        else {
            return Ok(());
        };
        // Unlike a table's, an index's columns need not have the names of its parent's.
        let is_alike =
            |own: &Column, wanted: &Column| own.not_null == wanted.not_null || index.null_filtered;
        self.begins_with_key_of(parent, index.declared_key(), name, is_alike)
    }

    fn foreign_key(&self, key: &ForeignKey) -> Result<()> {
        let (name, other) = (
            &key.name,
            self.schema
                .table(key.referenced_table)
                .expect("a table is not dropped while referred to"),
        );
        require!(
            key.enforced || key.on_delete == OnDelete::NoAction,
            "Foreign key {name} is not enforced, so it cannot cascade."
        );
        for (own, theirs) in key.columns.iter().zip(&key.referenced_columns) {
            let (own, theirs) = (&self.table.columns[*own], &other.columns[*theirs]);
            require!(
                own.ty == theirs.ty,
                "The columns {} and {} of foreign key {name} have different types.",
                own.name,
                theirs.name
            );
            for column in [own, theirs] {
                let suits = column.ty.is_key_type()
                    && !column.allow_commit_timestamp
                    && !column.is_virtual();
                require!(
                    suits,
                    "Column {} cannot be in foreign key {name}: it must be stored, of a key's type, and not a commit timestamp.",
                    column.name
                );
            }
        }
        Ok(())
    }

    fn deletion_policy(&self) -> Result<()> {
        let (Some(policy), name) = (self.table.deletion_policy, &self.table.name) else {
            return Ok(());
        };
        require!(
            valid: self.table.columns[policy.column].ty == Type::Timestamp,
            "The row deletion policy of {name} must be on a TIMESTAMP column."
        );
        require!(
            valid: policy.days >= 0,
            "The row deletion policy of {name} cannot have a negative interval."
        );
        // Nothing may stop a row from being deleted, nor any row that its deletion cascades to.
        let mut reached = vec![self.table.tag()];
        for position in 0.. {
            let Some(&tag) = reached.get(position) else { break };
            let children = self
                .schema
                .children(tag)
                .filter_map(|child| Some((child, child.parent?.on_delete?)));
            let keys = self
                .schema
                .references_to(tag)
                .filter(|(_, key)| key.enforced)
                .map(|(from, key)| (from, key.on_delete));
            for (dependent, action) in children.chain(keys) {
                require!(
                    valid: action == OnDelete::Cascade,
                    "Table {name} has a row deletion policy, so {} must have ON DELETE CASCADE.",
                    dependent.name
                );
                if !reached.contains(&dependent.tag()) {
                    reached.push(dependent.tag());
                }
            }
        }
        Ok(())
    }
}
