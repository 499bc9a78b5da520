//! Which statements are still to apply.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use xxhash_rust::xxh3::Xxh3;

use super::DatabaseStatus;
use crate::conditions::Cause;

/// How far apart the operator's clock and the instance's may be.
const SKEW: SignedDuration = SignedDuration::from_hours(1);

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
        // Another YAML style, or an editor's line endings, must not make it a new statement.
        let words = text.trim().trim_end_matches(';').split_whitespace();
        let words = words.collect::<Vec<_>>().join(" ");
        hash.update(&(words.len() as u64).to_le_bytes());
        hash.update(words.as_bytes());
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

/// After the instance fell back on a checkpoint, makes pending again the statements that it may
/// have lost. It still has the operations of those that it kept, so they do not run twice.
pub fn rewind(ddl: &[String], status: &mut DatabaseStatus, to: Timestamp) -> Result<(), Cause> {
    if status.recovered_to == Some(to.to_string()) {
        return Ok(());
    }
    pending(ddl, status)?;
    let kept = status.applied_times.iter().take_while(|time| time.0 < to - SKEW).count();
    let last = pending(&ddl[..kept.min(ddl.len())], &Default::default())?.pop();
    status.applied_statements = kept as i32;
    status.applied_digest = last.map(|last| last.digest).unwrap_or_default();
    status.applied_times.truncate(kept);
    status.recovered_to = Some(to.to_string());
    Ok(())
}
