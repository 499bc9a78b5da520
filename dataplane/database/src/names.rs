//! Resource names, such as `projects/P/instances/I/databases/D`.

use std::ops::RangeInclusive;

use toji_schema::{Error, Result};

/// The instance that always exists.
pub const DEFAULT_INSTANCE: &str = "projects/default/instances/default";

/// A kind of resource, as the collections on the way down to it.
#[derive(Debug, Clone, Copy)]
pub struct Resource {
    title: &'static str,
    collections: &'static [&'static str],
}

pub const PROJECT: Resource = Resource { title: "Project", collections: &["projects"] };
pub const INSTANCE_CONFIG: Resource =
    Resource { title: "Instance config", collections: &["projects", "instanceConfigs"] };
pub const INSTANCE: Resource =
    Resource { title: "Instance", collections: &["projects", "instances"] };
pub const DATABASE: Resource =
    Resource { title: "Database", collections: &["projects", "instances", "databases"] };
pub const BACKUP: Resource =
    Resource { title: "Backup", collections: &["projects", "instances", "backups"] };
pub const BACKUP_SCHEDULE: Resource = Resource {
    title: "Backup schedule",
    collections: &["projects", "instances", "databases", "backupSchedules"],
};
pub const SESSION: Resource =
    Resource { title: "Session", collections: &["projects", "instances", "databases", "sessions"] };

impl Resource {
    pub fn check(&self, name: &str) -> Result<()> {
        let is_id =
            |id: &str| (1..=128).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic());
        let mut parts = name.split('/');
        let mut follows =
            |collection: &&str| parts.next() == Some(collection) && parts.next().is_some_and(is_id);
        if self.collections.iter().all(&mut follows) && parts.next().is_none() {
            return Ok(());
        }
        let (kind, form) = (self.title.to_lowercase(), self.collections.join("/*/"));
        Err(Error::invalid(format!("Invalid {kind} name {name:?}: the form is {form}/*")))
    }

    /// Clients look for these very words.
    pub fn not_found(&self, name: &str) -> Error {
        Error::not_found(format!("{} not found: {name}", self.title))
    }

    /// The name in an error that [`Self::not_found`] made.
    pub fn missing_in<'a>(&self, error: &'a Error) -> Option<&'a str> {
        error.message.strip_prefix(self.title)?.strip_prefix(" not found: ")
    }
}

/// The full name of a database, given that or its id in the default instance.
pub fn qualify(database: &str) -> String {
    match database.contains('/') {
        true => database.to_owned(),
        false => format!("{DEFAULT_INSTANCE}/databases/{database}"),
    }
}

/// The last part of a name.
pub fn id(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, id)| id)
}

/// The name without its last collection and id.
pub fn parent(name: &str) -> &str {
    name.rsplitn(3, '/').nth(2).unwrap_or_default()
}

/// Refuses an id that Spanner would not give to a new resource.
pub(crate) fn check_new_id(
    kind: &str,
    id: &str,
    length: RangeInclusive<usize>,
    marks: &str,
) -> Result<()> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = length.contains(&id.len())
        && id.starts_with(|c: char| c.is_ascii_lowercase())
        && id.chars().all(|c| plain(c) || marks.contains(c))
        && id.ends_with(plain);
    valid.then_some(()).ok_or_else(|| {
        Error::invalid(format!(
            "Invalid {kind} id {id:?}: it must be {} to {} lower-case letters, digits and any of \
             {marks:?}, begin with a letter and end with a letter or a digit",
            length.start(),
            length.end()
        ))
    })
}
