//! Work that other pods send to this one, to be done on a page of the rows that it has.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::{Timestamp, record};
use toji_txn::{Fragments, Row};

use crate::change::Survey;
use crate::statement::pairs;
use crate::{Databases, Shared};

#[derive(Serialize, Deserialize)]
pub(crate) enum Fragment {
    /// Part of a plan, for [`toji_sql::run_fragment`].
    Query(Bytes),
    Survey(Survey),
}

impl Fragment {
    pub fn encode(&self) -> Bytes {
        record::encode(self).into()
    }
}

#[async_trait::async_trait]
impl Fragments for Shared {
    /// An empty answer is one that the sender cannot decode, and so reports.
    async fn run(&self, fragment: &Bytes, at: Timestamp, rows: Vec<Row>) -> Bytes {
        match (record::decode(fragment), self.own.upgrade().map(Databases)) {
            (Ok(Fragment::Query(plan)), _) => {
                toji_sql::run_fragment(&plan, at, pairs(rows), &self.memory).await
            }
            (Ok(Fragment::Survey(survey)), Some(databases)) => {
                record::encode(&survey.of_page(&databases, at, rows).await).into()
            }
            _ => Bytes::new(),
        }
    }
}
