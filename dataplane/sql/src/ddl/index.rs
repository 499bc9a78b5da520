use toji_schema::{Code, Error, Index, KeyColumn, Layout, Result, State, Table, Tag};

use super::{
    Editor, Work, column_of, columns_of, edit_table, options, require,
    table::{key_of, levels},
    with_code,
};
use crate::syntax::ddl_ast::IndexDefinition;

/// Completes the layout of an index whose key is so far only its declared columns.
fn lay_out(index: &mut Index, table: &Table) {
    let Layout { key, cells, .. } = &mut index.layout;
    key.truncate(index.declared);
    let rest: Vec<_> = table
        .layout
        .key
        .iter()
        .filter(|part| key.iter().all(|own| own.column != part.column))
        .collect();
    *cells = index.storing.clone();
    if index.unique {
        cells.extend(rest.iter().map(|part| part.column));
    } else {
        key.extend(rest);
    }
    cells.sort_unstable();
}

/// A global index with nothing else declared, and no tag or name yet.
pub fn plain_index(key: Vec<KeyColumn>, unique: bool, null_filtered: bool) -> Index {
    Index {
        name: String::new(),
        declared: key.len(),
        layout: Layout { levels: levels(None, 0), key, cells: Vec::new() },
        storing: Vec::new(),
        unique,
        null_filtered,
        where_not_null: Vec::new(),
        managed: false,
        state: State::Public,
    }
}

impl Editor {
    /// Gives an index a new tag, and adds it to a table, to be backfilled.
    pub(super) fn push_index(&mut self, table: Tag, mut index: Index) -> Tag {
        let tag = self.schema.new_tag();
        index.layout.levels.last_mut().expect("a layout has its own level").tag = tag;
        edit_table(&mut self.schema, table, |table| {
            lay_out(&mut index, table);
            table.indexes.push(index);
        });
        self.work.push(Work::BackfillIndex { table, index: tag });
        tag
    }

    pub(super) fn create_index(&mut self, name: &str, definition: &IndexDefinition) -> Result<()> {
        options::refuse_all(&definition.options)?;
        let table = self.table(&definition.table)?;
        let invalid = with_code(Code::InvalidArgument);
        let mut index = Index {
            name: self.claim("Index", name)?,
            storing: columns_of(&table, &definition.storing).map_err(&invalid)?,
            where_not_null: columns_of(&table, &definition.where_not_null).map_err(&invalid)?,
            ..plain_index(
                key_of(&table, &definition.key).map_err(&invalid)?,
                definition.unique,
                definition.null_filtered,
            )
        };
        if let Some(parent) = &definition.parent {
            index.layout.levels =
                levels(Some(&*self.table(parent).map_err(with_code(Code::FailedPrecondition))?), 0);
        }
        self.push_index(table.tag(), index);
        Ok(())
    }

    /// Removes an index that a user made, and returns it with its table's tag.
    fn take_index(&mut self, name: &str) -> Result<(Tag, Index)> {
        let found = self.schema.index_named(name).filter(|(_, index)| index.name == name);
        let (table, index) = found
            .map(|(table, index)| (table.tag(), index.clone()))
            .ok_or_else(|| self.not_found("INDEX", name))?;
        require!(
            !index.managed,
            "Index {name} belongs to a foreign key, and cannot be changed or dropped."
        );
        edit_table(&mut self.schema, table, |table| {
            table.indexes.retain(|own| own.tag() != index.tag())
        });
        Ok((table, index))
    }

    pub(super) fn drop_index(&mut self, name: &str) -> Result<()> {
        self.take_index(name).map(drop)
    }

    /// To store another column, the index is built again under a new tag.
    pub(super) fn alter_index(&mut self, name: &str, column_name: &str, add: bool) -> Result<()> {
        let (tag, mut index) = self.take_index(name)?;
        let table = self.schema.table(tag).expect("it had the index").clone();
        let column = column_of(&table, column_name)?;
        if add {
            require!(!index.layout.holds(column), "Index {name} already has column {column_name}.");
            index.storing.push(column);
            self.push_index(tag, index);
        } else if index.storing.extract_if(.., |own| *own == column).count() > 0 {
            lay_out(&mut index, &table);
            edit_table(&mut self.schema, tag, |table| table.indexes.push(index));
        } else {
            return Err(Error::not_found(format!(
                "Index {name} does not store column {column_name}"
            )));
        }
        Ok(())
    }
}
