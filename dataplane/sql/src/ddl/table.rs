use toji_schema::{
    Code, DeletionPolicy, Error, KeyColumn, Layout, Level, OnDelete, Parent, Result, Table, Tag,
};

use super::{Editor, Work, column_of, edit_table, options, require, with_code};
use crate::syntax::ddl_ast::{Interleave, KeyList, TableChange, TableDefinition};

pub fn key_of(table: &Table, key: &KeyList) -> Result<Vec<KeyColumn>> {
    key.iter()
        .map(|(name, direction)| {
            Ok(KeyColumn { column: column_of(table, name)?, direction: *direction })
        })
        .collect()
}

/// The levels of something with this tag, perhaps interleaved in a table.
pub fn levels(parent: Option<&Table>, tag: Tag) -> Vec<Level> {
    let above = parent.into_iter().flat_map(|parent| parent.layout.levels.clone());
    above
        .chain([Level { tag, start: parent.map_or(0, |parent| parent.layout.key.len()) }])
        .collect()
}

/// Lists the columns that are stored as cells, after the columns have changed.
pub fn lay_out_cells(table: &mut Table) {
    let is_cell = |column: &usize| {
        table.layout.key_position(*column).is_none() && !table.columns[*column].is_virtual()
    };
    table.layout.cells = (0..table.columns.len()).filter(is_cell).collect();
}

fn deletion_policy(
    table: &Table,
    policy: Option<&(String, i64)>,
) -> Result<Option<DeletionPolicy>> {
    policy
        .map(|(name, days)| Ok(DeletionPolicy { column: column_of(table, name)?, days: *days }))
        .transpose()
        .map_err(with_code(Code::InvalidArgument))
}

impl Editor {
    pub(super) fn create_table(&mut self, name: &str, definition: &TableDefinition) -> Result<()> {
        options::refuse_all(&definition.options)?;
        let parent =
            definition.parent.as_ref().map(|parent| self.table(&parent.table)).transpose()?;
        let (name, tag) = (self.claim("Table", name)?, self.schema.new_tag());
        let mut table = Table {
            name,
            synonym: None,
            columns: Vec::new(),
            next_cell: 0,
            layout: Layout {
                levels: levels(parent.as_deref(), tag),
                key: Vec::new(),
                cells: Vec::new(),
            },
            parent: parent
                .zip(definition.parent.as_ref())
                .map(|(parent, own)| Parent { table: parent.tag(), on_delete: own.on_delete }),
            indexes: Vec::new(),
            foreign_keys: Vec::new(),
            checks: Vec::new(),
            deletion_policy: None,
        };
        for column in &definition.columns {
            self.push_column(&mut table, column)?;
        }
        table.layout.key =
            key_of(&table, &definition.key).map_err(with_code(Code::FailedPrecondition))?;
        table.deletion_policy = deletion_policy(&table, definition.deletion_policy.as_ref())?;
        lay_out_cells(&mut table);
        self.schema.put_table(table);
        if let Some(synonym) = &definition.synonym {
            self.add_synonym(tag, synonym)?;
        }
        for constraint in &definition.constraints {
            self.add_constraint(tag, constraint)?;
        }
        // It has no rows, so there is work only if a foreign key needs an index on another table.
        if !self
            .work
            .iter()
            .any(|work| matches!(work, Work::BackfillIndex { table, .. } if *table != tag))
        {
            self.work.clear();
        }
        Ok(())
    }

    fn add_synonym(&mut self, tag: Tag, synonym: &str) -> Result<()> {
        let mut synonym = Some(self.claim("Synonym", synonym)?);
        edit_table(&mut self.schema, tag, |table| std::mem::swap(&mut table.synonym, &mut synonym));
        synonym.map_or(Ok(()), |old| {
            Err(Error::precondition(format!("The table already has a synonym: {old}.")))
        })
    }

    pub(super) fn rename_table(&mut self, from: &str, to: &str) -> Result<()> {
        let mut table = Table::clone(&*self.table(from)?);
        let schema_of = |name: &str| name.split_once('.').map(|(schema, _)| schema.to_owned());
        require!(
            schema_of(from) == schema_of(to),
            "Cannot move table {from} to another schema by renaming it."
        );
        table.name = self.claim("Table", to)?;
        self.schema.put_table(table);
        Ok(())
    }

    pub(super) fn drop_table(&mut self, name: &str) -> Result<()> {
        let table = self.table(name)?;
        let tag = table.tag();
        let list = |names: &mut dyn Iterator<Item = &String>| {
            names.cloned().collect::<Vec<_>>().join(", ")
        };
        let children = list(&mut self.schema.children(tag).map(|child| &child.name));
        require!(
            children.is_empty(),
            "Cannot drop table {name} with interleaved tables: {children}."
        );
        let guests = self.schema.indexes_in(tag).filter(|(of, _)| of.tag() != tag);
        let indexes = table.indexes.iter().chain(guests.map(|(_, index)| index));
        let indexes = list(&mut indexes.filter(|index| !index.managed).map(|index| &index.name));
        require!(indexes.is_empty(), "Cannot drop table {name} with indices: {indexes}.");
        let keys = list(
            &mut self
                .schema
                .references_to(tag)
                .filter(|(from, _)| from.tag() != tag)
                .map(|(_, key)| &key.name),
        );
        require!(keys.is_empty(), "Cannot drop table {name}, which foreign keys refer to: {keys}.");
        self.schema.remove_table(tag);
        self.schema.sequences.retain(|sequence| {
            table.columns.iter().all(|column| column.identity != Some(sequence.tag))
        });
        self.drop_unused_indexes();
        Ok(())
    }

    pub(super) fn alter_table(&mut self, name: &str, change: &TableChange) -> Result<()> {
        let mut table = Table::clone(&*self.table(name)?);
        let tag = table.tag();
        match change {
            TableChange::AddColumn { column, if_not_exists: true }
                if table.column_named(&column.name).is_some() => {}
            TableChange::AddColumn { column, .. } => self.add_column(&mut table, column)?,
            TableChange::AlterColumn(column, change) => {
                self.alter_column(&mut table, column, change)?
            }
            TableChange::DropColumn(column) => return self.drop_column(table, column),
            TableChange::AddConstraint(constraint) => return self.add_constraint(tag, constraint),
            TableChange::DropConstraint(constraint) => {
                return self.drop_constraint(table, constraint);
            }
            TableChange::AddSynonym(synonym) => return self.add_synonym(tag, synonym),
            TableChange::DropSynonym(synonym) => {
                let dropped = table.synonym.take_if(|own| own == synonym);
                dropped.ok_or_else(|| {
                    Error::invalid(format!("Table {name} has no synonym {synonym}"))
                })?;
            }
            TableChange::Rename { to, synonym } => {
                self.rename_table(name, to)?;
                return synonym.iter().try_for_each(|synonym| self.add_synonym(tag, synonym));
            }
            TableChange::SetOnDelete(action) => match &mut table.parent {
                Some(Parent { on_delete: Some(own), .. }) => *own = *action,
                _ => require!(
                    valid: false,
                    "Cannot SET ON DELETE on table {name}, which is not INTERLEAVE IN PARENT."
                ),
            },
            TableChange::SetInterleave(interleave) => {
                self.set_interleave(&mut table, interleave)?
            }
            TableChange::SetDeletionPolicy { policy, replaces } => {
                let has = if *replaces { "does not have" } else { "already has" };
                require!(
                    valid: table.deletion_policy.is_some() == *replaces,
                    "Table {name} {has} a row deletion policy."
                );
                table.deletion_policy = deletion_policy(&table, policy.as_ref())?;
            }
            TableChange::SetOptions(options) => options::refuse_all(options)?,
        }
        self.schema.put_table(table);
        Ok(())
    }

    fn set_interleave(&mut self, table: &mut Table, interleave: &Interleave) -> Result<()> {
        let (tag, name, wanted) = (table.tag(), &table.name, self.table(&interleave.table)?.tag());
        let Some(parent) = table.parent.as_mut().filter(|parent| parent.table == wanted) else {
            return Err(Error::precondition(format!(
                "Table {name} is not interleaved in {}, and cannot be moved there.",
                interleave.table
            )));
        };
        if parent.on_delete.is_none() && interleave.on_delete.is_some() {
            require!(
                interleave.on_delete != Some(OnDelete::Cascade),
                "Table {name} must be INTERLEAVE IN PARENT with ON DELETE NO ACTION before it can cascade."
            );
            self.work.push(Work::ValidateParent { table: tag });
        }
        parent.on_delete = interleave.on_delete;
        Ok(())
    }
}
