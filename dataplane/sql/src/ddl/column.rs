use std::collections::BTreeSet;

use toji_schema::{Code, Column, Error, Index, Layout, Result, Table, Type, Value};

use super::{
    Editor, Work, column_of, edit_table, options, require, table::lay_out_cells, validate,
};
use crate::{
    analyze::Analyzer,
    settings::Settings,
    syntax::ddl_ast::{ColumnChange, ColumnDefinition, OptionList},
};

const MAX_COLUMNS: usize = toji_schema::limits::COLUMNS.most;

fn set_options(column: &mut Column, options: &OptionList) -> Result<()> {
    for option in options {
        match option {
            (name, value @ (Value::Bool(_) | Value::Null)) if name == "allow_commit_timestamp" => {
                column.allow_commit_timestamp = *value == true.into();
            }
            _ => options::refuse_all(std::slice::from_ref(option))?,
        }
    }
    Ok(())
}

/// Whether values that are stored as one type can be read as another, if they are valid.
fn is_stored_alike(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        (Array(from), Array(to)) => is_stored_alike(from, to),
        (String | Bytes, String | Bytes) | (Bytes | Proto(_), Bytes | Proto(_)) => true,
        (Int64 | Enum(_), Int64 | Enum(_)) => true,
        _ => from == to,
    }
}

impl Editor {
    /// The column that a definition gives, but for its identity.
    fn column(&self, table: &Table, definition: &ColumnDefinition, cell: u32) -> Result<Column> {
        let (settings, name) = (Settings::of(&self.schema)?, &definition.name);
        validate::name("Column", name)?;
        let ty = Analyzer::new(&self.schema, &settings, None, Vec::new())
            .resolve_type(&definition.ty, 0)?;
        let is_bytes = *ty.element().unwrap_or(&ty) == Type::Bytes;
        let longest = if is_bytes { Column::MAX_BYTES } else { Column::MAX_STRING_LENGTH };
        let length = |length: Option<i64>, least: i64| match length {
            Some(length) if !(least..=longest.into()).contains(&length) => {
                Err(Error::invalid(format!(
                    "Bad length for column {}.{name}: {length} : Allowed length range: [{least}, {longest}].",
                    table.name
                )))
            }
            _ => Ok(length.map(|length| length as u32)),
        };
        let mut column = Column {
            max_length: length(definition.max_length, 1)?,
            vector_length: length(definition.vector_length, 0)?,
            not_null: definition.not_null,
            default: definition.default.clone(),
            on_update: definition.on_update.clone(),
            generated: definition.generated.clone(),
            hidden: definition.hidden,
            ..Column::new(name, cell, ty)
        };
        set_options(&mut column, &definition.options).map(|()| column)
    }

    pub(super) fn push_column(
        &mut self,
        table: &mut Table,
        definition: &ColumnDefinition,
    ) -> Result<()> {
        require!(
            table.column_named(&definition.name).is_none(),
            "Duplicate column name {}.{}.",
            table.name,
            definition.name
        );
        require!(
            table.columns.len() < MAX_COLUMNS,
            "Table {} has too many columns; the limit is {MAX_COLUMNS}.",
            table.name
        );
        let mut column = self.column(table, definition, table.next_cell)?;
        column.identity = definition
            .identity
            .as_ref()
            .map(|options| self.create_sequence(None, options))
            .transpose()?;
        table.next_cell += 1;
        table.columns.push(column);
        Ok(())
    }

    pub(super) fn add_column(
        &mut self,
        table: &mut Table,
        definition: &ColumnDefinition,
    ) -> Result<()> {
        self.push_column(table, definition)?;
        lay_out_cells(table);
        let position = table.columns.len() - 1;
        let column = &table.columns[position];
        let has_value =
            column.default.is_some() || column.identity.is_some() || column.generated.is_some();
        if column.not_null && !has_value {
            let message = format!(
                "Cannot add NOT NULL column {}.{} to existing table {0} without a default.",
                table.name, column.name
            );
            return Err(Error::new(Code::Unimplemented, message));
        }
        if has_value && !column.is_virtual() {
            self.work.push(Work::BackfillColumn { table: table.tag(), column: position });
            if column.not_null {
                self.work.push(Work::ValidateColumn { table: table.tag(), column: position });
            }
        }
        Ok(())
    }

    pub(super) fn alter_column(
        &mut self,
        table: &mut Table,
        name: &str,
        change: &ColumnChange,
    ) -> Result<()> {
        let position = column_of(table, name)?;
        let (old, mut new) = (&table.columns[position], table.columns[position].clone());
        match change {
            ColumnChange::Redefine(definition) => {
                new = self.redefined(table, position, definition)?
            }
            ColumnChange::SetOptions(options) => set_options(&mut new, options)?,
            ColumnChange::SetDefault(sql) => new.default = sql.clone(),
            ColumnChange::SetOnUpdate(sql) => new.on_update = sql.clone(),
            ColumnChange::AlterIdentity(options) => {
                let not_identity = || {
                    Error::precondition(format!(
                        "Column {}.{name} is not an identity column.",
                        table.name
                    ))
                };
                new.identity =
                    Some(self.alter_sequence(old.identity.ok_or_else(not_identity)?, options)?);
            }
        }
        let is_shorter = new.max_length.unwrap_or(u32::MAX) < old.max_length.unwrap_or(u32::MAX);
        let is_stricter = (new.not_null && !old.not_null)
            || (new.allow_commit_timestamp && !old.allow_commit_timestamp)
            || new.vector_length.is_some_and(|length| Some(length) != old.vector_length);
        if is_shorter || is_stricter || new.ty != old.ty {
            self.work.push(Work::ValidateColumn { table: table.tag(), column: position });
        }
        table.columns[position] = new;
        Ok(())
    }

    fn redefined(
        &mut self,
        table: &Table,
        position: usize,
        definition: &ColumnDefinition,
    ) -> Result<Column> {
        let old = &table.columns[position];
        let (mut new, name) =
            (self.column(table, definition, old.cell)?, format!("{}.{}", table.name, old.name));
        new.allow_commit_timestamp |= old.allow_commit_timestamp;
        new.identity = match (old.identity, &definition.identity) {
            (Some(tag), Some(options)) => Some(self.alter_sequence(tag, options)?),
            (None, Some(options)) => Some(self.create_sequence(None, options)?),
            (old, None) => {
                self.schema.sequences.retain(|sequence| Some(sequence.tag) != old);
                None
            }
        };
        let is_indexed = table.indexes.iter().any(|index| index.layout.holds(position));
        if !(old.is_virtual() && new.is_virtual() && !is_indexed) {
            require!(
                valid: old.generated == new.generated,
                "Cannot change whether or how column {name} is generated."
            );
            require!(
                valid: is_stored_alike(&old.ty, &new.ty),
                "Cannot change type of column {name} from {} to {}.",
                old.ty,
                new.ty
            );
        }
        if old.not_null != new.not_null {
            if table.layout.key_position(position).is_some() {
                return Err(Error::invalid(format!(
                    "Cannot change whether key column {name} is NOT NULL."
                )));
            }
            require!(
                old.not_null || new.ty.element().is_none(),
                "Cannot add NOT NULL to array column {name}."
            );
            let is_index_key = |index: &Index| {
                !index.managed
                    && !index.null_filtered
                    && index.layout.key_position(position).is_some()
            };
            require!(
                !table.indexes.iter().any(is_index_key),
                "Cannot change whether column {name} is NOT NULL, since an index uses it."
            );
        }
        if old.ty != new.ty {
            let user = validate::expression_reading(&self.schema, table, position)?;
            require!(
                user.is_none(),
                "Cannot change the type of column {name}, which {} refers to.",
                user.unwrap_or_default()
            );
        }
        Ok(new)
    }

    pub(super) fn drop_column(&mut self, mut table: Table, name: &str) -> Result<()> {
        let (position, tag) = (column_of(&table, name)?, table.tag());
        if table.layout.key_position(position).is_some() {
            return Err(Error::invalid(format!(
                "Cannot drop key column {name} from table {}.",
                table.name
            )));
        }
        let own_keys = table.foreign_keys.iter().filter(|key| key.columns.contains(&position));
        let other_keys = self
            .schema
            .references_to(tag)
            .map(|(_, key)| key)
            .filter(|key| key.referenced_columns.contains(&position));
        let indexes = table.indexes.iter().filter(|index| {
            index.layout.holds(position) || index.where_not_null.contains(&position)
        });
        let user = (own_keys.chain(other_keys).map(|key| format!("foreign key {}", key.name)))
            .chain(indexes.map(|index| format!("index {}", index.name)))
            .chain(
                table
                    .deletion_policy
                    .filter(|policy| policy.column == position)
                    .map(|_| "the row deletion policy".into()),
            )
            .chain(validate::expression_reading(&self.schema, &table, position)?)
            .next();
        require!(
            user.is_none(),
            "Cannot drop column {name} from table {} because it is used by {}.",
            table.name,
            user.unwrap_or_default()
        );
        let dropped = table.columns.remove(position);
        self.schema.sequences.retain(|sequence| Some(sequence.tag) != dropped.identity);
        let shift = |column: &mut usize| *column -= usize::from(*column > position);
        positions(&mut table).for_each(shift);
        lay_out_cells(&mut table);
        self.schema.put_table(table);
        let referencing: BTreeSet<_> =
            self.schema.references_to(tag).map(|(from, _)| from.tag()).collect();
        for from in referencing {
            edit_table(&mut self.schema, from, |from| {
                let keys = from.foreign_keys.iter_mut().filter(|key| key.referenced_table == tag);
                keys.flat_map(|key| &mut key.referenced_columns).for_each(shift);
            });
        }
        Ok(())
    }
}

/// Every place where a table refers to one of its own columns.
fn positions(table: &mut Table) -> impl Iterator<Item = &mut usize> {
    fn of_layout(layout: &mut Layout) -> impl Iterator<Item = &mut usize> {
        layout.key.iter_mut().map(|part| &mut part.column).chain(&mut layout.cells)
    }
    let indexes = table.indexes.iter_mut().flat_map(|index| {
        of_layout(&mut index.layout).chain(&mut index.storing).chain(&mut index.where_not_null)
    });
    of_layout(&mut table.layout)
        .chain(indexes)
        .chain(table.foreign_keys.iter_mut().flat_map(|key| &mut key.columns))
        .chain(table.deletion_policy.as_mut().map(|policy| &mut policy.column))
}
