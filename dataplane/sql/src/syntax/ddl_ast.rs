//! The syntax tree of DDL. Names are plain strings, and expressions are their text.

use toji_encoding::key::Direction;
use toji_schema::{Generated, OnDelete, Value};

use super::ast::TypeName;

/// Names in lower case, and literals.
pub type OptionList = Vec<(String, Value)>;
pub type KeyList = Vec<(String, Direction)>;

#[derive(Debug)]
pub struct Ddl {
    /// Such as `CREATE`.
    pub verb: &'static str,
    /// Such as `TABLE`.
    pub object: &'static str,
    pub name: String,
    /// It says `IF EXISTS` or `IF NOT EXISTS`.
    pub conditional: bool,
    pub kind: DdlKind,
}

#[derive(Debug)]
pub enum DdlKind {
    CreateDatabase,
    AlterDatabase(OptionList),
    CreateSchema,
    DropSchema,
    CreateTable(TableDefinition),
    AlterTable(TableChange),
    RenameTables(Vec<(String, String)>),
    DropTable,
    CreateIndex(IndexDefinition),
    /// It may name a column to store, or with `false` to stop storing.
    AlterIndex {
        stored: Option<(String, bool)>,
        options: OptionList,
    },
    DropIndex,
    CreateView {
        sql: String,
        definer_rights: bool,
        replace: bool,
    },
    DropView,
    CreateFunction {
        definition: String,
        replace: bool,
    },
    DropFunction,
    CreateSequence(OptionList),
    AlterSequence(OptionList),
    DropSequence,
    CreateBundle(Vec<String>),
    AlterBundle {
        insert: Vec<String>,
        update: Vec<String>,
        delete: Vec<String>,
    },
    DropBundle,
    Analyze,
}

#[derive(Debug, Default)]
pub struct TableDefinition {
    pub columns: Vec<ColumnDefinition>,
    pub constraints: Vec<Constraint>,
    pub synonym: Option<String>,
    pub key: KeyList,
    pub parent: Option<Interleave>,
    pub deletion_policy: Option<(String, i64)>,
    pub options: OptionList,
}

#[derive(Debug)]
pub struct Interleave {
    pub table: String,
    pub on_delete: Option<OnDelete>,
}

#[derive(Debug)]
pub struct ColumnDefinition {
    pub name: String,
    pub ty: TypeName,
    pub max_length: Option<i64>,
    pub vector_length: Option<i64>,
    pub not_null: bool,
    pub default: Option<String>,
    pub on_update: Option<String>,
    pub generated: Option<Generated>,
    /// The clauses of its sequence, as the options that they stand for.
    pub identity: Option<OptionList>,
    pub hidden: bool,
    pub options: OptionList,
}

#[derive(Debug)]
pub struct Constraint {
    pub name: Option<String>,
    pub rule: Rule,
}

#[derive(Debug)]
pub enum Rule {
    Check(String),
    ForeignKey(Reference),
}

#[derive(Debug)]
pub struct Reference {
    pub columns: Vec<String>,
    pub table: String,
    pub referenced_columns: Vec<String>,
    pub on_delete: OnDelete,
    pub enforced: bool,
}

#[derive(Debug)]
pub enum TableChange {
    AddColumn {
        column: ColumnDefinition,
        if_not_exists: bool,
    },
    DropColumn(String),
    AlterColumn(String, ColumnChange),
    AddConstraint(Constraint),
    DropConstraint(String),
    AddSynonym(String),
    DropSynonym(String),
    Rename {
        to: String,
        synonym: Option<String>,
    },
    SetOnDelete(OnDelete),
    SetInterleave(Interleave),
    /// `replaces` says that there must be one already.
    SetDeletionPolicy {
        policy: Option<(String, i64)>,
        replaces: bool,
    },
    SetOptions(OptionList),
}

#[derive(Debug)]
pub enum ColumnChange {
    Redefine(ColumnDefinition),
    SetOptions(OptionList),
    SetDefault(Option<String>),
    SetOnUpdate(Option<String>),
    AlterIdentity(OptionList),
}

#[derive(Debug, Default)]
pub struct IndexDefinition {
    pub table: String,
    pub key: KeyList,
    pub storing: Vec<String>,
    pub unique: bool,
    pub null_filtered: bool,
    pub where_not_null: Vec<String>,
    pub parent: Option<String>,
    pub options: OptionList,
}

#[derive(Debug)]
pub struct RoutineDefinition {
    /// Each with its type and its default.
    pub parameters: Vec<(String, TypeName, Option<String>)>,
    pub result: Option<TypeName>,
    /// A remote function has none.
    pub sql: Option<String>,
}
