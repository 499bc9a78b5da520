//! A node locks all the keys that it is asked for, however few rows it returns.

use toji_encoding::{CellSet, Span};
use toji_schema::Result;
use toji_txn::{Lock, Read, Row, Transaction};

use crate::error::from_txn;
use crate::paging::covered;

/// Conflicts with nothing.
const LOOK: Lock = Lock { cells: CellSet::NONE, exclusive: false };
/// A read of pages this long is likely to go on to its end.
const LONG_PAGE_ROWS: usize = 1000;

/// Reads a page under `lock`. One of a few rows, as for a LIMIT, locks no further than they reach,
/// so that whoever takes the first rows of a queue does not hold up those who add to its end.
pub(crate) async fn page(txn: &Transaction, read: &mut Read, lock: Lock) -> Result<Vec<Row>> {
    if read.max_rows >= LONG_PAGE_ROWS || read.spans.iter().all(|s| matches!(s, Span::Key(_))) {
        return txn.read(read, lock).await.map_err(from_txn);
    }
    let mut beyond = read.clone();
    Box::pin(txn.read(&mut beyond, LOOK)).await.map_err(from_txn)?;
    let mut near = Read { spans: covered(read.spans.clone(), &beyond).into(), ..read.clone() };
    let rows = Box::pin(txn.read(&mut near, lock)).await.map_err(from_txn)?;
    let (first, second) = if read.reverse { (beyond, near) } else { (near, beyond) };
    read.spans = first.spans.into_iter().chain(second.spans).collect();
    Ok(rows)
}
