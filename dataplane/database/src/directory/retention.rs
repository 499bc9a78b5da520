//! How long a database keeps old versions.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_schema::Schema;
use toji_txn::Keep;

use crate::DatabaseInfo;
use crate::records::Edit;

/// A database's `version_retention_period`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    /// As the option gives it, such as `7d`.
    pub text: String,
    period: Duration,
    /// Earlier versions may have gone while the period was shorter.
    floor: Timestamp,
}

impl Retention {
    pub(crate) fn of(schema: &Schema) -> Self {
        let text = schema.text_option("version_retention_period").unwrap_or("1h").into();
        Self { text, period: toji_sql::retention_period(schema), floor: Timestamp(0) }
    }
}

impl DatabaseInfo {
    /// The earliest timestamp that can be read.
    pub fn earliest_version(&self, now: Timestamp) -> Timestamp {
        let Retention { period, floor, .. } = self.retention;
        now.minus(period).max(floor).max(self.created.unwrap_or_default())
    }
}

impl Edit {
    /// Sets a database's retention, and has its versions kept for that long. It does not store `info`.
    pub(crate) fn retain(&mut self, info: &mut DatabaseInfo, retention: Retention, now: Timestamp) {
        self.put_key(Keep::key(info.id, "retention"), &Keep::For(retention.period));
        info.retention = Retention { floor: info.earliest_version(now), ..retention };
    }
}
