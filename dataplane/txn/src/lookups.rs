//! A batch of keys, asked of all their nodes at once.

use std::collections::BTreeMap;

use toji_encoding::Span;
use toji_node::{Page, Row, Rows};
use toji_replication::LogId;

use crate::read::MAX_PAGE_SPANS;
use crate::{Map, Read};

/// A read's next spans, for as long as each is one row or one row's family, on one node.
pub struct Lookups {
    pub pages: BTreeMap<LogId, Page>,
    /// The node of each span, in the order of reading.
    owners: Vec<LogId>,
}

impl Lookups {
    /// `None` unless that makes pages for several nodes.
    pub fn of(read: &Read, map: &Map) -> Option<Self> {
        if read.spans.len() < 2 || map.nodes.len() < 2 {
            return None;
        }
        let (mut pages, mut owners) = (BTreeMap::new(), Vec::new());
        for span in (0..MAX_PAGE_SPANS.min(read.max_rows)).map_while(|n| read.nth(n)) {
            let (owner, part) = map.leading_part(span, read.reverse);
            // What a page leaves of a large family is no prefix, so it is read on by itself.
            if part != *span || matches!(span, Span::Range(range) if !range.is_prefix()) {
                break;
            }
            pages.entry(owner).or_insert_with(|| read.page(Vec::new())).spans.push(part);
            owners.push(owner);
        }
        (pages.len() > 1).then_some(Self { pages, owners })
    }

    /// Takes the answers in the order of reading, up to the first gap that a full page left.
    pub fn advance(self, read: &mut Read, answers: Vec<Rows>) -> Vec<Row> {
        let unpack = |answer: Rows| {
            (answer.found.rows.into_iter().peekable(), answer.spans_begun, answer.rest)
        };
        let mut answers: BTreeMap<_, _> =
            self.pages.into_keys().zip(answers.into_iter().map(unpack)).collect();
        let mut found = Vec::new();
        for owner in self.owners {
            let (rows, spans_left, rest) = answers.get_mut(&owner).expect("each owner has a page");
            if *spans_left == 0 {
                break;
            }
            *spans_left -= 1;
            let span = read.pop().expect("each owner stands for a span");
            found.extend(std::iter::from_fn(|| rows.next_if(|row| span.contains(&row.key))));
            if let Some(rest) = rest.take_if(|_| *spans_left == 0) {
                read.put_back(rest);
                break;
            }
        }
        found
    }
}
