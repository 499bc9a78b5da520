//! What names mean.

use toji_schema::{Error, Field, Result, State, Table, Type};

use super::{Analyzer, message};
use crate::{
    plan::{Expr, Op, Slot},
    syntax::suggestion,
};

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub value: Expr,
    /// Left out of `*`.
    pub hidden: bool,
    /// It belongs to an item of FROM that has an alias.
    qualified: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, value: Expr) -> Self {
        Self { name: name.into(), value, hidden: false, qualified: false }
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

/// The alias of an item in FROM.
#[derive(Debug, Clone)]
pub struct Range {
    pub name: String,
    pub columns: Vec<Column>,
    /// For an array or a value table, the one value that each row is.
    pub value: Option<Expr>,
}

#[derive(Debug, Clone, Default)]
pub struct Names {
    pub ranges: Vec<Range>,
    pub columns: Vec<Column>,
}

impl Names {
    pub fn of_columns(alias: Option<&str>, mut columns: Vec<Column>) -> Self {
        columns.iter_mut().for_each(|column| column.qualified = alias.is_some());
        let range =
            alias.map(|name| Range { name: name.into(), columns: columns.clone(), value: None });
        Self { ranges: range.into_iter().collect(), columns }
    }

    /// The public columns of a table whose row begins at this slot.
    pub fn of_table(alias: &str, table: &Table, row: Slot) -> Self {
        let columns =
            table.columns.iter().zip(row..).filter(|(column, _)| column.state == State::Public);
        let columns = columns.map(|(column, slot)| Column {
            hidden: column.hidden,
            ..Column::new(&column.name, Expr::slot(slot, column.ty.clone()))
        });
        Self::of_columns(Some(alias), columns.collect())
    }

    pub fn range(&self, name: &str) -> Option<&Range> {
        self.ranges.iter().find(|range| range.name.eq_ignore_ascii_case(name))
    }

    pub fn needs_qualifier(&self, name: &str) -> bool {
        self.range(name).is_none()
            && self.columns.iter().any(|column| column.qualified && column.is(name))
    }

    /// An alias hides a column of the same name.
    pub fn find(&self, name: &str) -> Result<Option<Expr>> {
        let Some(range) = self.range(name) else { return find_column(&self.columns, name) };
        Ok(Some(range.value.clone().unwrap_or_else(|| as_struct(range.columns.clone()))))
    }
}

pub fn find_column(columns: &[Column], name: &str) -> Result<Option<Expr>> {
    let mut found = columns.iter().filter(|column| column.is(name));
    match found.next() {
        Some(_) if found.next().is_some() => {
            Err(Error::invalid(format!("Column name {name} is ambiguous")))
        }
        first => Ok(first.map(|column| column.value.clone())),
    }
}

pub fn as_struct(columns: Vec<Column>) -> Expr {
    let shown = columns.into_iter().filter(|column| !column.hidden);
    let (fields, values): (Vec<_>, _) = shown
        .map(|column| (Field::new(column.name, column.value.ty.clone()), column.value))
        .unzip();
    Expr::new(Op::Struct, values, Type::Struct(fields.into()))
}

/// Names, and those of the queries around them.
#[derive(Default)]
pub struct Scope<'a> {
    pub names: Names,
    parent: Option<&'a Scope<'a>>,
}

impl Scope<'_> {
    pub fn within(&self, names: Names) -> Scope<'_> {
        Scope { names, parent: Some(self) }
    }

    pub fn with_columns(&self, columns: Vec<Column>) -> Scope<'_> {
        self.within(Names::of_columns(None, columns))
    }

    fn levels(&self) -> impl Iterator<Item = &Names> {
        std::iter::successors(Some(self), |scope| scope.parent).map(|scope| &scope.names)
    }

    /// The innermost names that have this one.
    pub fn level_of(&self, name: &str) -> Option<&Names> {
        self.levels()
            .find(|names| names.range(name).is_some() || names.columns.iter().any(|c| c.is(name)))
    }

    /// The alias with this name, if that is what it means and its rows have columns.
    pub fn table_range(&self, name: &str) -> Option<&Range> {
        self.level_of(name)?.range(name).filter(|range| range.value.is_none())
    }

    pub fn suggestion(&self, name: &str) -> String {
        let known = self.levels().flat_map(|names| {
            names
                .columns
                .iter()
                .map(|column| &*column.name)
                .chain(names.ranges.iter().map(|range| &*range.name))
        });
        suggestion(name, known)
    }
}

impl Analyzer<'_> {
    /// The fields of a struct or a message, as columns.
    pub(super) fn fields_of(&mut self, value: &Expr) -> Result<Option<Vec<Column>>> {
        let columns: Vec<_> = match &value.ty {
            Type::Struct(fields) => {
                self.note_copies(value, fields.len())?;
                let column = |(position, field): (usize, &Field)| {
                    Column::new(&field.name, value.clone().field(position))
                };
                fields.iter().enumerate().map(column).collect()
            }
            Type::Proto(name) => {
                let message = self.settings.message(name)?;
                self.note_copies(value, message.fields().len())?;
                message
                    .fields()
                    .map(|field| {
                        Column::new(field.name(), message::get(value.clone(), field.clone()))
                    })
                    .collect()
            }
            _ => return Ok(None),
        };
        Ok(Some(columns))
    }

    /// The names of rows that are each one value.
    pub(super) fn names_of_value(&mut self, alias: Option<&str>, value: Expr) -> Result<Names> {
        let whole = || vec![Column::new(alias.unwrap_or_default(), value.clone())];
        let columns = self.fields_of(&value)?.unwrap_or_else(whole);
        let range =
            alias.map(|name| Range { name: name.into(), columns: Vec::new(), value: Some(value) });
        Ok(Names { ranges: range.into_iter().collect(), columns })
    }

    /// Counts copies of an expression against the bound on a statement's size.
    pub(super) fn note_copies(&mut self, value: &Expr, copies: usize) -> Result<()> {
        self.copied += value.traits.size.saturating_sub(2) * copies;
        self.check_size(value.traits, 0)
    }
}
