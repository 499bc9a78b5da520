//! Running a fragment of the plan on the pods that have its rows.
//!
//! The fragment travels whole, with the values that it reads, so those pods need no schema. A pod
//! that cannot answer for a page, for whatever reason, sends the page itself. The fragment is then
//! run on it here, where an error comes in its proper place and a large result can stream.

use std::{borrow::Cow, vec};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use toji_encoding::{Timestamp, key::DatabaseId, record};
use toji_schema::{Code, Error, Result, Sequence, Value};

use super::{
    BATCH_ROWS, Batch, Input, Operator, Profile, Run,
    aggregate::Grouper,
    scan::{Source, read_of, spans_of},
    sort::Sorter,
};
use crate::{
    Host, MemoryBudget, Page, Pages, Read,
    memory::Held,
    plan::{Fragment, Kind, Node, Reducer, Scan, Slot},
    settings::Settings,
};

const PAGE_ROWS: usize = 8 * BATCH_ROWS;
/// How many stretches may be read at once, and about how much each then holds.
const MAX_LANES: usize = 8;
const LANE_BYTES: usize = 2 << 20;
const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Request<'a> {
    node: Cow<'a, Node>,
    slots: usize,
    given: Vec<(Slot, Value)>,
    zone: Cow<'a, str>,
    user: Cow<'a, str>,
    is_timed: bool,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Done(Vec<Batch>, Profile),
    Declined(Vec<(Bytes, Bytes)>),
}

fn scan_of(node: &Node) -> &Scan {
    node.first_scan().expect("a fragment stands on a scan").1
}

/// Opens the input of a fragment's node on this pod.
fn open_on<'a>(node: &'a Node, source: Source, run: &mut Run<'a>) -> Input<'a> {
    run.source = Some(source);
    Input::open(&node.inputs[0], run)
}

fn only(page: Vec<(Bytes, Bytes)>, node: &Node) -> Source {
    (page, read_of(scan_of(node), Vec::new()))
}

pub struct Gatherer<'a> {
    node: &'a Node,
    fragment: &'a Fragment,
    has_begun: bool,
    /// Until the last has come.
    pages: Option<(Pages<'a>, Held<'a>)>,
    answered: vec::IntoIter<Batch>,
    here: Option<Input<'a>>,
}

impl<'a> Gatherer<'a> {
    pub fn new(node: &'a Node, fragment: &'a Fragment) -> Self {
        let answered = Default::default();
        Self { node, fragment, has_begun: false, pages: None, answered, here: None }
    }

    async fn begin(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<()> {
        let scan = scan_of(self.node);
        let mut read = read_of(scan, spans_of(scan, run).await?);
        // If a few rows will do and any will do, a short page is all that it takes.
        let wants_few = wanted < BATCH_ROWS;
        let stretches =
            if wants_few && scan.filter.is_empty() { 0 } else { run.host.stretches(&read) };
        if stretches == 0 {
            self.here = Some(open_on(self.node, (Vec::new(), read), run));
            return Ok(());
        }
        let mut held = run.hold();
        let most = if wants_few { 1 } else { 1 + held.spare_bytes() / 4 / LANE_BYTES };
        let lanes = stretches.min(most).min(MAX_LANES);
        held.grow((lanes - 1) * LANE_BYTES)?;
        read.max_rows = if wants_few { BATCH_ROWS } else { PAGE_ROWS };
        let request = self.fragment.shrinks.then(|| self.request(run));
        self.pages = Some((run.host.scatter(read, request, lanes), held));
        Ok(())
    }

    fn request(&self, run: &Run<'a>) -> Bytes {
        let given = self.fragment.given.iter().map(|&slot| (slot, run.frame[slot].clone()));
        let request = Request {
            node: Cow::Borrowed(self.node),
            slots: run.frame.len(),
            given: given.collect(),
            zone: (*run.env.settings.zone_name).into(),
            user: run.host.user().into(),
            is_timed: run.profile.is_timed,
        };
        record::encode(&request).into()
    }

    async fn next_page(&mut self, run: &mut Run<'a>) -> Result<()> {
        let Some((pages, _)) = &mut self.pages else { return Ok(()) };
        let answer = match pages.next().await.transpose()? {
            Some(Page::Answer(bytes)) => record::decode(&bytes)?,
            Some(Page::Stored(rows)) => Answer::Declined(rows),
            None => {
                self.pages = None;
                return Ok(());
            }
        };
        run.profile.of_mut(self.node.id).pages += 1;
        match answer {
            Answer::Done(batches, profile) => {
                run.profile.absorb(&profile);
                self.answered = batches.into_iter();
            }
            Answer::Declined(rows) => {
                self.here = Some(open_on(self.node, only(rows, self.node), run));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl<'a> Operator<'a> for Gatherer<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin(run, wanted).await?;
        }
        if self.here.is_none() && self.answered.len() == 0 {
            self.next_page(run).await?;
        }
        let batch = match &mut self.here {
            Some(input) => {
                input.refill(run, wanted).await?;
                input.take_batch()
            }
            None => self.answered.next(),
        };
        self.here.take_if(|input| input.is_done());
        batch.unwrap_or_default().ending(self.here.is_none() && self.pages.is_none())
    }
}

/// The other end of [`Host::scatter`]: runs a fragment on a page that was read at `at`.
pub async fn run_fragment(
    fragment: &[u8],
    at: Timestamp,
    page: Vec<(Bytes, Bytes)>,
    memory: &MemoryBudget,
) -> Bytes {
    let done = match record::decode::<Request<'_>>(fragment) {
        Ok(request) => answer(&request, at, page.clone(), memory).await.ok().flatten(),
        Err(_) => None,
    };
    record::encode(&done.unwrap_or(Answer::Declined(page))).into()
}

async fn answer(
    request: &Request<'_>,
    at: Timestamp,
    page: Vec<(Bytes, Bytes)>,
    memory: &MemoryBudget,
) -> Result<Option<Answer>> {
    let node = &*request.node;
    let Kind::Distribute(fragment) = &node.kind else { return Ok(None) };
    let (host, settings) =
        (Guest { at, user: &request.user, memory }, Settings::in_zone(&request.zone)?);
    let mut frame = vec![Value::Null; request.slots];
    request.given.iter().for_each(|(slot, value)| frame[*slot] = value.clone());
    let mut run = Run::new(&host, &settings, frame);
    (run.profile.is_timed, run.source) = (request.is_timed, Some(only(page, node)));
    let (mut input, mut most) = match &fragment.reducer {
        None => (Input::open(&node.inputs[0], &mut run), usize::MAX),
        Some(Reducer::First(terms)) => (Input::open(&node.inputs[0], &mut run), run.most(terms)?),
        Some(Reducer::Top { keys, keep }) => {
            (Input::of(node, Box::new(Sorter::new(node, Some(keys), keep, &mut run))), usize::MAX)
        }
        Some(Reducer::Groups(groups)) => {
            (Input::of(node, Box::new(Grouper::new(node, groups, &mut run).partial())), usize::MAX)
        }
    };
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while most > 0
        && input.refill(&mut run, most.min(BATCH_ROWS)).await?
        && let Some(batch) = input.take_batch()
    {
        (bytes, most) = (bytes + batch.bytes(), most.saturating_sub(batch.len()));
        if bytes > MAX_ANSWER_BYTES {
            return Ok(None);
        }
        batches.push(batch);
    }
    // The pod that gathers the rows counts them for this node.
    *run.profile.of_mut(node.id) = Default::default();
    Ok(Some(Answer::Done(batches, std::mem::take(&mut run.profile))))
}

/// The host of a fragment, which has its page already and is not volatile.
struct Guest<'a> {
    at: Timestamp,
    user: &'a str,
    memory: &'a MemoryBudget,
}

fn not_here<T>() -> Result<T> {
    Err(Error::new(Code::Internal, "A fragment cannot read beyond its page"))
}

#[async_trait]
impl Host for Guest<'_> {
    fn database(&self) -> DatabaseId {
        unreachable!("a fragment has no seeks")
    }

    async fn read(&self, _: &mut Read) -> Result<Vec<(Bytes, Bytes)>> {
        not_here()
    }

    async fn next_counter(&self, _: &Sequence) -> Result<i64> {
        not_here()
    }

    async fn last_counter(&self, _: &Sequence) -> Result<Option<i64>> {
        not_here()
    }

    fn now(&self) -> Timestamp {
        self.at
    }

    fn user(&self) -> &str {
        self.user
    }

    fn random(&self) -> u64 {
        unreachable!("nothing in a fragment is random")
    }

    fn memory(&self) -> &MemoryBudget {
        self.memory
    }
}
