use std::collections::VecDeque;

use toji_encoding::{KeyRange, Span};
use toji_node::{Page, Rows, Scanned};
use toji_replication::LogId;

use crate::Map;

pub(crate) const MAX_PAGE_SPANS: usize = 1024;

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
        Some((node?, self.page(spans)))
    }

    pub(crate) fn page(&self, spans: Vec<Span>) -> Page {
        let Self { reverse, max_rows, .. } = *self;
        Page { spans, tags: self.tags.clone(), reverse, max_rows, fragment: None }
    }

    pub(crate) fn advance(&mut self, page: &Page, answer: Rows) -> Scanned {
        let last = (0..answer.spans_begun).filter_map(|_| self.pop()).last();
        if let Some(Span::Range(whole)) = last {
            let sent = page.spans[answer.spans_begun - 1].to_range();
            let covered = match &answer.rest {
                Some(rest) => sent.without(rest).next(),
                None => Some(sent),
            };
            let rest =
                covered.map_or(Some(whole.clone()), |covered| whole.without(&covered).next());
            rest.into_iter().for_each(|rest| self.put_back(rest));
        }
        answer.found
    }

    /// The same keys as one read for each stretch that has one owner, in the order of reading.
    pub(crate) fn into_stretches(mut self, map: &Map) -> VecDeque<Self> {
        let (mut stretches, mut last_owner) = (VecDeque::new(), None);
        for span in std::mem::take(&mut self.spans) {
            let parts = match span {
                Span::Key(ref key) => vec![(map.owner(key), span)],
                Span::Range(range) if range.is_empty() => Vec::new(),
                Span::Range(range) => (map.owners_of(&range).into_iter())
                    .map(|(owner, part)| (owner, Span::Range(part)))
                    .collect(),
            };
            for (owner, part) in parts {
                if last_owner.replace(owner) != Some(owner) {
                    stretches.push_back(self.clone());
                }
                stretches.back_mut().expect("one has just begun").spans.push_back(part);
            }
        }
        if self.reverse {
            stretches.make_contiguous().reverse();
        }
        stretches
    }

    pub(crate) fn nth(&self, n: usize) -> Option<&Span> {
        self.spans.get(if self.reverse { self.spans.len().checked_sub(n + 1)? } else { n })
    }

    pub(crate) fn pop(&mut self) -> Option<Span> {
        if self.reverse { self.spans.pop_back() } else { self.spans.pop_front() }
    }

    pub(crate) fn put_back(&mut self, rest: KeyRange) {
        let rest = Span::Range(rest);
        if self.reverse { self.spans.push_back(rest) } else { self.spans.push_front(rest) }
    }
}
