//! The instance's directory: its named instances, databases, operations and pooled sessions.

mod databases;
mod instances;
mod operations;
mod retention;
mod sessions;

pub use databases::DatabaseInfo;
pub use instances::Instance;
pub use operations::{DdlProgress, DdlStatement, Operation, OperationKind};
pub use retention::Retention;
pub use sessions::Session;
