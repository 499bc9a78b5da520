use serde::{Deserialize, Serialize};

use super::{Aggregate, Expr, Slot, SortKey};

/// How a part of a plan is run by the pods that have its rows, on one page of them at a time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fragment {
    pub reducer: Option<Reducer>,
    /// Whether it makes a page smaller. If not, the pages are only read in parallel.
    pub shrinks: bool,
    /// The slots outside it that it reads.
    pub given: Vec<Slot>,
}

/// The share of the operator above that can be done to each page by itself. That operator still
/// does all its work, so it does not matter which pages were reduced.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reducer {
    /// As many rows as the sum of these.
    First(Vec<Expr>),
    Top {
        keys: Vec<SortKey>,
        keep: Vec<Expr>,
    },
    /// Gives each group's key, and the state of each of its aggregates.
    Groups(Aggregate),
}
