use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_encoding::key::DatabaseId;

/// For each database, the oldest timestamp at which it can still be read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Horizons {
    usual: Timestamp,
    older: BTreeMap<DatabaseId, Timestamp>,
}

impl Horizons {
    /// A database that is listed twice keeps the older.
    pub fn new(usual: Timestamp, older: impl IntoIterator<Item = (DatabaseId, Timestamp)>) -> Self {
        let mut horizons = Self { usual, older: BTreeMap::new() };
        for (database, horizon) in older {
            if horizon < horizons.of(database) {
                horizons.older.insert(database, horizon);
            }
        }
        horizons
    }

    pub fn usual(&self) -> Timestamp {
        self.usual
    }

    pub fn of(&self, database: DatabaseId) -> Timestamp {
        self.older.get(&database).copied().unwrap_or(self.usual)
    }

    pub fn at(&self, stored_key: &[u8]) -> Timestamp {
        self.of(DatabaseId::split(stored_key).0)
    }

    /// No horizon ever goes back, since what lay before it may be gone.
    pub fn advance(&mut self, other: &Self) {
        let databases = self.older.keys().chain(other.older.keys());
        let later =
            databases.map(|&database| (database, self.of(database).max(other.of(database))));
        *self = Self::new(self.usual.max(other.usual), later);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_retention_brings_nothing_back() {
        let database = DatabaseId(2);
        let mut horizons = Horizons::new(Timestamp(100), []);
        horizons.advance(&Horizons::new(Timestamp(110), [(database, Timestamp(5))]));
        assert_eq!([horizons.usual(), horizons.of(database)], [Timestamp(110), Timestamp(100)]);
        horizons.advance(&Horizons::new(Timestamp(120), []));
        assert_eq!(horizons, Horizons::new(Timestamp(120), []));
    }
}
