use std::collections::VecDeque;

use toji_encoding::Span;
use toji_node::{Page, Row, Rows};
use toji_replication::LogId;

use crate::Map;

const MAX_PAGE_SPANS: usize = 1024;

/// A cursor over stored keys. Each page that is read removes from `spans` what it covered.
#[derive(Debug, Clone)]
pub struct Read {
    /// Sorted and disjoint, in ascending order even when `reverse` is set.
    pub spans: VecDeque<Span>,
    /// Only keys whose last tag is one of these; or all, if it is empty.
    pub tags: Vec<u32>,
    pub reverse: bool,
    /// A page ends at this many rows, or at about 1 MiB. It may be short, even empty, before the end.
    pub max_rows: usize,
}

impl Read {
    /// Ascending, with every tag and no bound on a page's rows.
    pub fn new(spans: impl IntoIterator<Item = Span>) -> Self {
        Self {
            spans: spans.into_iter().collect(),
            tags: Vec::new(),
            reverse: false,
            max_rows: usize::MAX,
        }
    }

    pub fn is_done(&self) -> bool {
        self.spans.is_empty()
    }

    /// The spans that come next, as far as one node has them all.
    pub(crate) fn next_page(&mut self, map: &Map) -> Option<(LogId, Page)> {
        let is_empty = |span: &Span| matches!(span, Span::Range(range) if range.is_empty());
        while self.nth(0).is_some_and(is_empty) {
            self.pop();
        }
        let (mut node, mut spans) = (None, Vec::new());
        for span in
            (0..MAX_PAGE_SPANS).map_while(|n| self.nth(n)).take_while(|span| !is_empty(span))
        {
            let (owner, part) = map.leading_part(span, self.reverse);
            if *node.get_or_insert(owner) != owner {
                break;
            }
            let is_whole = part == *span;
            spans.push(part);
            if !is_whole {
                break;
            }
        }
        Some((
            node?,
            Page { spans, tags: self.tags.clone(), reverse: self.reverse, max_rows: self.max_rows },
        ))
    }

    pub(crate) fn advance(&mut self, page: &Page, answer: Rows) -> Vec<Row> {
        let last = (0..answer.spans_begun).filter_map(|_| self.pop()).last();
        if let Some(Span::Range(whole)) = last {
            let sent = page.spans[answer.spans_begun - 1].to_range();
            let covered = match &answer.rest {
                Some(rest) => sent.without(rest).next(),
                None => Some(sent),
            };
            match (
                covered.map_or(Some(whole.clone()), |covered| whole.without(&covered).next()),
                self.reverse,
            ) {
                (Some(rest), true) => self.spans.push_back(Span::Range(rest)),
                (Some(rest), false) => self.spans.push_front(Span::Range(rest)),
                (None, _) => {}
            }
        }
        answer.rows
    }

    fn nth(&self, n: usize) -> Option<&Span> {
        self.spans.get(if self.reverse { self.spans.len().checked_sub(n + 1)? } else { n })
    }

    fn pop(&mut self) -> Option<Span> {
        if self.reverse { self.spans.pop_back() } else { self.spans.pop_front() }
    }
}
