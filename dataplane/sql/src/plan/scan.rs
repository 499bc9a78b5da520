use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use toji_encoding::CellSet;
use toji_schema::{Index, Layout, Table, Tag};

use super::{Expr, Slot};

/// Reads a table, or one of its indexes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scan {
    pub table: Arc<Table>,
    /// The slot of the table's first column. The others follow.
    pub first_slot: Slot,
    /// A position in the table's indexes.
    pub index: Option<usize>,
    /// A hint chose between the table and its indexes.
    pub forced: bool,
    /// The forced index leaves out rows with NULLs, and no condition is known to rule them out.
    pub may_miss_rows: bool,
    /// It reads the keys that any of these name.
    #[serde(skip)]
    pub seeks: Vec<Seek>,
    pub filter: Vec<Expr>,
    /// Generated columns that are not stored, each after those that it reads.
    pub computed: Vec<(Slot, Expr)>,
    /// The generated columns that are in some key, each after those that it reads.
    #[serde(skip)]
    pub generated_keys: Vec<(Slot, Expr)>,
    /// For each column, whether to decode it.
    pub wanted: Vec<bool>,
    /// The same for those that the filter reads, if the others can wait until a row has passed it.
    pub tested: Option<Vec<bool>>,
    /// Columns that the filter holds equal to values from outside. A scan that is run again and
    /// again over the same keys remembers its rows by these.
    #[serde(skip)]
    pub probes: Vec<(usize, Expr)>,
    pub cells: CellSet,
    pub reverse: bool,
    pub exclusive: bool,
    #[serde(skip)]
    pub riders: Vec<Rider>,
}

/// Keys whose first columns have given values, and whose next is within bounds.
#[derive(Debug, Clone, Default)]
pub struct Seek {
    pub equal: Vec<(Equal, Expr)>,
    /// The low and the high bound, by value.
    pub bounds: [Option<Bound>; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Equal {
    /// As `=`: NULL matches nothing.
    To,
    /// NULL matches NULL.
    Same,
    /// To an element of an array.
    AnyOf,
}

#[derive(Debug, Clone)]
pub struct Bound {
    pub value: Expr,
    pub inclusive: bool,
}

/// The scan of an interleaved table, whose rows its ancestor's scan reads in the same pass.
#[derive(Debug, Clone, Copy)]
pub struct Rider {
    pub node: usize,
    pub tag: Tag,
    pub cells: CellSet,
}

impl Scan {
    pub fn new(table: Arc<Table>, first_slot: Slot) -> Self {
        Self {
            table,
            first_slot,
            index: None,
            forced: false,
            may_miss_rows: false,
            seeks: vec![Seek::default()],
            filter: Vec::new(),
            computed: Vec::new(),
            generated_keys: Vec::new(),
            wanted: Vec::new(),
            tested: None,
            probes: Vec::new(),
            cells: CellSet::ALL,
            reverse: false,
            exclusive: false,
            riders: Vec::new(),
        }
    }

    pub fn slots(&self) -> Range<Slot> {
        self.first_slot..self.first_slot + self.table.columns.len()
    }

    pub fn column(&self, position: usize) -> Expr {
        Expr::slot(self.first_slot + position, self.table.columns[position].ty.clone())
    }

    pub fn index(&self) -> Option<&Index> {
        self.index.map(|position| &self.table.indexes[position])
    }

    pub fn layout(&self) -> &Layout {
        self.index().map_or(&self.table.layout, |index| &index.layout)
    }

    /// Whether it reads one row at most.
    pub fn is_point(&self) -> bool {
        let [Seek { equal, .. }] = &self.seeks[..] else { return false };
        equal.len() == self.layout().key.len() && equal.iter().all(|part| part.0 != Equal::AnyOf)
    }

    /// The slots of the key's columns, in its order.
    pub fn key_slots(&self) -> impl Iterator<Item = Slot> {
        self.layout().key.iter().map(|part| self.first_slot + part.column)
    }
}
