//! DDL, as a pure function from one schema to the next.
//!
//! A statement edits a copy of the schema, and notes the [`Work`] that existing rows need. Then
//! `validate` checks what it touched against all of Spanner's rules, so that each rule is written
//! once, whichever statement might break it. Unlike queries, DDL must spell names in their own case.

mod bundle;
mod column;
mod constraint;
mod index;
mod options;
pub mod print;
pub mod routine;
mod sequence;
mod table;
mod validate;
pub mod view;

use std::{collections::BTreeSet, sync::Arc};

pub use options::retention_period;
pub use print::{print_ddl, quoted as quote_name};
use serde::{Deserialize, Serialize};
use toji_schema::{Code, Error, Result, Schema, State, Table, Tag};

use crate::syntax::{
    self,
    ast::Statement,
    ddl_ast::{Ddl, DdlKind},
    suggestion,
};

/// What one statement does.
#[derive(Debug, Clone)]
pub struct SchemaChange {
    /// The schema when it is done. If nothing is staged, or there are no rows, just store this.
    pub schema: Schema,
    pub staged: Option<Staged>,
    /// The tables, indexes and sequences whose data can go.
    pub dropped: Vec<Tag>,
    /// Such as `CREATE`.
    pub action: &'static str,
    /// Such as `TABLE`.
    pub entity_type: &'static str,
    pub entity_names: Vec<String>,
}

/// The steps of a change that existing rows must first be made to agree with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Staged {
    /// To be stored first. Its new elements are write-only.
    pub write_only: Schema,
    /// To be done then, in order.
    pub work: Vec<Work>,
    /// To be stored if that fails. It reuses no tag or cell number of `write_only`.
    pub undone: Schema,
    /// What data to remove then.
    pub created: Vec<Tag>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    BackfillIndex {
        table: Tag,
        index: Tag,
    },
    /// Give each row that lacks the column its default or generated value.
    BackfillColumn {
        table: Tag,
        column: usize,
    },
    /// Each row must decode and pass the column's check, and hold no future commit timestamp.
    ValidateColumn {
        table: Tag,
        column: usize,
    },
    ValidateCheck {
        table: Tag,
        name: String,
    },
    ValidateForeignKey {
        table: Tag,
        name: String,
    },
    /// Each row must have its parent row.
    ValidateParent {
        table: Tag,
    },
}

impl Work {
    pub fn table(&self) -> Tag {
        let (Self::BackfillIndex { table, .. }
        | Self::BackfillColumn { table, .. }
        | Self::ValidateColumn { table, .. }
        | Self::ValidateCheck { table, .. }
        | Self::ValidateForeignKey { table, .. }
        | Self::ValidateParent { table }) = self;
        *table
    }
}

fn parse(statement: &str) -> Result<Box<Ddl>> {
    match syntax::parse(statement)?.0 {
        Statement::Ddl(ddl) => Ok(ddl),
        Statement::Refused(feature) => Err(Error::unimplemented(feature)),
        _ => Err(Error::invalid("Expected a DDL statement, but got a query or DML")),
    }
}

/// Refuses a statement that is not DDL, or that no schema could accept.
pub fn check_ddl_syntax(statement: &str) -> Result<()> {
    parse(statement).map(drop)
}

/// The name in a CREATE DATABASE statement.
pub fn parse_create_database(statement: &str) -> Result<String> {
    let ddl = parse(statement)?;
    let DdlKind::CreateDatabase = ddl.kind else {
        return Err(Error::invalid("Expected a CREATE DATABASE statement"));
    };
    let name = ddl.name;
    let is_valid = (2..=30).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with(['_', '-'])
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'));
    if !is_valid {
        return Err(Error::invalid(format!(
            "Invalid database name {name:?}: it must be 2 to 30 lower-case letters, digits, \
             underscores and hyphens, begin with a letter, and end with a letter or a digit"
        )));
    }
    Ok(name)
}

/// `proto_descriptors` is an encoded `FileDescriptorSet`, for a statement about the proto bundle.
pub fn apply_ddl(
    schema: &Schema,
    database_name: &str,
    statement: &str,
    proto_descriptors: &[u8],
) -> Result<SchemaChange> {
    let ddl = parse(statement)?;
    let mut editor = Editor { schema: schema.clone(), work: Vec::new() };
    let is_needless =
        ddl.conditional && editor.exists(ddl.object, &ddl.name) == (ddl.verb == "CREATE");
    if !is_needless {
        editor.apply(&ddl, database_name, proto_descriptors)?;
        let only_adds = matches!(
            ddl.kind,
            DdlKind::CreateTable(_)
                | DdlKind::CreateIndex(_)
                | DdlKind::CreateSequence(_)
                | DdlKind::CreateSchema
                | DdlKind::CreateView { replace: false, .. }
                | DdlKind::CreateFunction { replace: false, .. }
        );
        validate::change(schema, &editor.schema, only_adds)?;
    }
    let Editor { schema: next, work } = editor;
    Ok(SchemaChange {
        dropped: if ddl.verb == "CREATE" { Vec::new() } else { missing_tags(schema, &next) },
        staged: (!work.is_empty()).then(|| stage(schema, &next, work)),
        schema: next,
        action: ddl.verb,
        entity_type: ddl.object,
        entity_names: Some(ddl.name).filter(|name| !name.is_empty()).into_iter().collect(),
    })
}

/// The tables of `after` that `before` lacks, or has in another form.
fn changed_tables<'a>(before: &Schema, after: &'a Schema) -> impl Iterator<Item = &'a Arc<Table>> {
    let mut old = before.tables().peekable();
    after.tables().filter(move |table| {
        if old.next_if(|old| Arc::ptr_eq(old, table)).is_some() {
            return false;
        }
        while old.next_if(|old| old.tag() < table.tag()).is_some() {}
        old.next_if(|old| old.tag() == table.tag()).is_none_or(|old| !Arc::ptr_eq(old, table))
    })
}

/// The tags that one schema has and another lacks.
fn missing_tags(from: &Schema, to: &Schema) -> Vec<Tag> {
    let tags = |schema: &Schema, other: &Schema| -> BTreeSet<Tag> {
        let stored = changed_tables(other, schema)
            .flat_map(|table| table.indexes.iter().map(|index| index.tag()).chain([table.tag()]));
        stored.chain(schema.sequences.iter().map(|sequence| sequence.tag)).collect()
    };
    tags(from, to).difference(&tags(to, from)).copied().collect()
}

fn edit_table(schema: &mut Schema, tag: Tag, edit: impl FnOnce(&mut Table)) {
    if let Some(mut table) = schema.table(tag).map(|table| Table::clone(table)) {
        edit(&mut table);
        schema.put_table(table);
    }
}

fn stage(before: &Schema, after: &Schema, work: Vec<Work>) -> Staged {
    let (mut write_only, mut undone) = (after.clone(), before.clone());
    undone.last_tag = after.last_tag;
    for item in &work {
        edit_table(&mut write_only, item.table(), |table| {
            edit_table(&mut undone, table.tag(), |old| old.next_cell = table.next_cell);
            let state = match item {
                Work::BackfillIndex { index, .. } => table
                    .indexes
                    .iter_mut()
                    .find(|own| own.tag() == *index)
                    .map(|own| &mut own.state),
                Work::BackfillColumn { column, .. } => Some(&mut table.columns[*column].state),
                Work::ValidateCheck { name, .. } => {
                    table.checks.iter_mut().find(|own| own.name == *name).map(|own| &mut own.state)
                }
                Work::ValidateForeignKey { name, .. } => table
                    .foreign_keys
                    .iter_mut()
                    .find(|own| own.name == *name)
                    .map(|own| &mut own.state),
                Work::ValidateColumn { .. } | Work::ValidateParent { .. } => None,
            };
            state.into_iter().for_each(|state| *state = State::WriteOnly);
        });
    }
    // An index that is being rebuilt serves under its old tag until the new one is ready.
    for tag in missing_tags(before, after) {
        for old in
            before.tables().filter_map(|table| Some((table.tag(), table.index(tag)?.clone())))
        {
            edit_table(&mut write_only, old.0, |table| table.indexes.insert(0, old.1));
        }
    }
    Staged { created: missing_tags(after, before), write_only, work, undone }
}

struct Editor {
    schema: Schema,
    work: Vec<Work>,
}

impl Editor {
    fn apply(&mut self, ddl: &Ddl, database_name: &str, descriptors: &[u8]) -> Result<()> {
        let name = &ddl.name;
        match &ddl.kind {
            DdlKind::CreateDatabase => {
                Err(Error::invalid("CREATE DATABASE can only begin a CreateDatabase request"))
            }
            DdlKind::AlterDatabase(_) if name != database_name => Err(Error::invalid(format!(
                "ALTER DATABASE names {name}, but this is {database_name}"
            ))),
            DdlKind::AlterDatabase(options) => self.set_database_options(options),
            DdlKind::CreateSchema => self.create_schema(name),
            DdlKind::DropSchema => self.drop_schema(name),
            DdlKind::CreateTable(definition) => self.create_table(name, definition),
            DdlKind::AlterTable(change) => self.alter_table(name, change),
            DdlKind::RenameTables(renames) => {
                renames.iter().try_for_each(|(from, to)| self.rename_table(from, to))
            }
            DdlKind::DropTable => self.drop_table(name),
            DdlKind::CreateIndex(definition) => self.create_index(name, definition),
            DdlKind::AlterIndex { stored, options } => {
                options::refuse_all(options)?;
                stored.iter().try_for_each(|(column, add)| self.alter_index(name, column, *add))
            }
            DdlKind::DropIndex => self.drop_index(name),
            DdlKind::CreateView { sql, definer_rights, replace } => {
                self.create_view(name, sql, *definer_rights, *replace)
            }
            DdlKind::DropView => self.drop_view(name),
            DdlKind::CreateFunction { definition, replace } => {
                self.create_routine(name, definition, *replace)
            }
            DdlKind::DropFunction => self.drop_routine(name),
            DdlKind::CreateSequence(options) => self.create_sequence(Some(name), options).map(drop),
            DdlKind::AlterSequence(options) => {
                self.alter_sequence(self.sequence_tag(name)?, options).map(drop)
            }
            DdlKind::DropSequence => {
                let tag = self.sequence_tag(name)?;
                self.schema.sequences.retain(|sequence| sequence.tag != tag);
                Ok(())
            }
            DdlKind::CreateBundle(types) => self.create_bundle(types, descriptors),
            DdlKind::AlterBundle { insert, update, delete } => {
                self.alter_bundle([insert, update, delete], descriptors)
            }
            DdlKind::DropBundle => self.take_bundle().map(drop),
            // Plans use no statistics, so there are none to gather.
            DdlKind::Analyze => Ok(()),
        }
    }

    /// Every name of an object, with its kind. They all share one namespace.
    fn names(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let Schema { views, routines, sequences, named_schemas, .. } = &self.schema;
        let of_tables = self.schema.tables().flat_map(|table| {
            let indexes = table.indexes.iter().map(|index| ("INDEX", &index.name));
            let checks = table.checks.iter().map(|check| &check.name);
            let others =
                checks.chain(table.foreign_keys.iter().map(|key| &key.name)).chain(&table.synonym);
            [("TABLE", &table.name)].into_iter().chain(indexes).chain(others.map(|name| ("", name)))
        });
        of_tables
            .chain(views.iter().map(|view| ("VIEW", &view.name)))
            .chain(routines.iter().map(|routine| ("FUNCTION", &routine.name)))
            .chain(
                sequences.iter().filter_map(|sequence| Some(("SEQUENCE", sequence.name.as_ref()?))),
            )
            .chain(named_schemas.iter().map(|name| ("SCHEMA", name)))
    }

    fn exists(&self, object: &str, name: &str) -> bool {
        self.names().any(|(kind, own)| kind == object && own.eq_ignore_ascii_case(name))
    }

    fn not_found(&self, object: &str, name: &str) -> Error {
        let known = self.names().filter(|(kind, _)| *kind == object).map(|(_, own)| &**own);
        let kind = object[..1].to_owned() + &object[1..].to_lowercase();
        Error::not_found(format!("{kind} not found: {name}{}", suggestion(name, known)))
    }

    /// Refuses a name for a new object that is invalid or taken.
    fn claim(&self, kind: &str, name: &str) -> Result<String> {
        let (schema, own) =
            name.split_once('.').map_or((None, name), |(schema, own)| (Some(schema), own));
        validate::name(kind, own)?;
        if let Some(schema) =
            schema.filter(|schema| !self.schema.named_schemas.iter().any(|known| known == schema))
        {
            return Err(self.not_found("SCHEMA", schema));
        }
        let reserved: &[_] = match kind {
            "Constraint" => &["PK_", "CK_IS_NOT_NULL_"],
            _ => &[],
        };
        let is_reserved =
            own == "PRIMARY_KEY" || reserved.iter().any(|start| own.starts_with(start));
        require!(valid: !is_reserved, "{kind} name {own} is reserved.");
        if self.names().any(|(_, taken)| taken.eq_ignore_ascii_case(name)) {
            return Err(Error::precondition(format!("Duplicate name in schema: {name}.")));
        }
        Ok(name.to_owned())
    }

    fn table(&self, name: &str) -> Result<Arc<Table>> {
        let table = self.schema.table_named(name).filter(|table| table.name == name);
        table.cloned().ok_or_else(|| self.not_found("TABLE", name))
    }

    fn create_schema(&mut self, name: &str) -> Result<()> {
        validate::name("Schema", name)?;
        if ["INFORMATION_SCHEMA", "SPANNER_SYS", "PG_CATALOG", "NET", "SAFE", "DEFAULT"]
            .contains(&&*name.to_uppercase())
        {
            return Err(Error::invalid(format!("Schema name not valid: {name} is reserved.")));
        }
        let name = self.claim("Schema", name)?;
        self.schema.named_schemas.push(name);
        Ok(())
    }

    fn drop_schema(&mut self, name: &str) -> Result<()> {
        if let Some((_, member)) =
            self.names().find(|(_, own)| own.split_once('.').is_some_and(|own| own.0 == name))
        {
            return Err(Error::precondition(format!(
                "Cannot drop schema {name}, which still has {member}."
            )));
        }
        let position = self.schema.named_schemas.iter().position(|own| own == name);
        self.schema.named_schemas.remove(position.ok_or_else(|| self.not_found("SCHEMA", name))?);
        Ok(())
    }
}

fn column_of(table: &Table, name: &str) -> Result<usize> {
    table.columns.iter().position(|column| column.name == name).ok_or_else(|| {
        let hint = suggestion(name, table.columns.iter().map(|column| &*column.name));
        Error::not_found(format!("Column not found in table {}: {name}{hint}", table.name))
    })
}

/// Spanner's code for a name that is not found depends on where the name is.
fn with_code(code: Code) -> impl Fn(Error) -> Error {
    move |error| Error { code, ..error }
}

fn columns_of(table: &Table, names: &[String]) -> Result<Vec<usize>> {
    names.iter().map(|name| column_of(table, name)).collect()
}

/// Fails unless something holds: with FAILED_PRECONDITION, or after `valid:` with INVALID_ARGUMENT.
macro_rules! require {
    (valid: $holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(toji_schema::Error::invalid(format!($($message)+)));
        }
    };
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(toji_schema::Error::precondition(format!($($message)+)));
        }
    };
}
use require;
