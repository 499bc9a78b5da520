//! Which statements are still to apply.

use xxhash_rust::xxh3::Xxh3;

use super::DatabaseStatus;
use crate::conditions::Cause;

#[derive(Debug, PartialEq)]
pub struct Statement<'a> {
    pub text: &'a str,
    /// Covers this statement and all before it. It also names the operation that applies it, so
    /// the database itself refuses a second attempt by an operator that has forgotten the first.
    pub digest: String,
}

/// Fails if `ddl` does not begin with what `status` says is applied.
pub fn pending<'a>(
    ddl: &'a [String],
    status: &DatabaseStatus,
) -> Result<Vec<Statement<'a>>, Cause> {
    let mut hash = Xxh3::new();
    let mut statements = ddl.iter().map(|text| {
        hash.update(&(text.len() as u64).to_le_bytes());
        hash.update(text.as_bytes());
        Statement { text, digest: format!("{:016x}", hash.digest()) }
    });
    let applied = usize::try_from(status.applied_statements).unwrap_or(0);
    if applied > 0 && statements.nth(applied - 1).is_none_or(|s| s.digest != status.applied_digest)
    {
        let message =
            format!("the first {applied} statements are applied; restore them, and append");
        return Err(Cause::new("HistoryChanged", message));
    }
    Ok(statements.collect())
}
