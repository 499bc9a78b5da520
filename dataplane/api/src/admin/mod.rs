//! The `InstanceAdmin`, `DatabaseAdmin` and `Operations` services.

mod backups;
mod databases;
mod filter;
mod instances;
mod operations;

use std::collections::BTreeMap;

pub use filter::Filter;
use toji_database::{Error, Page, Result, limits};

/// Lists are in order of name, so a page token is the last name of the page before.
pub struct Pager<'a> {
    size: usize,
    token: &'a str,
}

impl<'a> Pager<'a> {
    const MAX_SIZE: usize = 1000;

    pub fn new(size: i32, token: &'a str) -> Result<Self> {
        if !token.is_empty() && !token.starts_with("projects/") {
            return Err(Error::invalid(
                "Invalid page_token: it is not one that this server gave out",
            ));
        }
        let size = usize::try_from(size).ok().filter(|size| (1..Self::MAX_SIZE).contains(size));
        Ok(Self { size: size.unwrap_or(Self::MAX_SIZE), token })
    }

    /// One longer than the client's page, to learn whether another follows.
    pub fn page(&self) -> Page<'a> {
        Page { after: self.token, size: self.size + 1 }
    }

    /// Cuts what was found down to the client's page, and gives the token of the next.
    pub fn cut<T>(&self, found: &mut Vec<T>, name: impl Fn(&T) -> &String) -> String {
        if found.len() <= self.size {
            return String::new();
        }
        found.truncate(self.size);
        name(&found[self.size - 1]).clone()
    }
}

pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    limits::LABELS.check(labels.len())?;
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    let is_word = |text: &str| text.len() <= 63 && text.chars().all(allowed);
    for (key, value) in labels {
        if !key.starts_with(|c: char| c.is_ascii_lowercase()) || !is_word(key) || !is_word(value) {
            return Err(Error::invalid(format!(
                "Invalid label {key:?}: {value:?}. Keys and values are at most 63 lower-case \
                 letters, digits, hyphens and underscores, and a key begins with a letter"
            )));
        }
    }
    Ok(())
}
