//! Parquet, column by column. Its columns are flat, or lists of what is flat.

mod read;
mod write;

pub use read::read;
pub use write::Writer;
