//! What the clients saw, as the list-append history that `adya` checks.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Default)]
pub struct History {
    lines: RefCell<String>,
    last_process: Cell<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Committed,
    Aborted,
    Unknown,
}

/// A transaction under way. Its steps are known only once it has read, so its start is kept aside.
pub struct Attempt {
    /// Unique, so it serves as the element that the transaction appends.
    pub number: u64,
    pub steps: Vec<Value>,
}

impl Attempt {
    pub fn read(&mut self, user: u64, ledger: &str) {
        let elements: Vec<u64> =
            ledger.split_whitespace().map(|element| element.parse().unwrap()).collect();
        self.steps.push(json!(["r", user, elements]));
    }

    pub fn append(&mut self, user: u64) {
        self.steps.push(json!(["append", user, self.number]));
    }
}

impl History {
    pub fn begin(&self) -> Attempt {
        let number = self.last_process.get() + 1;
        self.last_process.set(number);
        self.add("invoke", number, json!(format!("steps of {number}")));
        Attempt { number, steps: Vec::new() }
    }

    pub fn end(&self, Attempt { number, steps }: Attempt, ending: Ending) {
        let unanswered =
            |step: &Value| if step[0] == "r" { json!(["r", step[1], null]) } else { step.clone() };
        let asked = Value::from_iter(steps.iter().map(unanswered));
        self.lines.replace_with(|lines| {
            lines.replacen(&format!("\"steps of {number}\""), &asked.to_string(), 1)
        });
        match ending {
            Ending::Committed => self.add("ok", number, steps.into()),
            Ending::Aborted => self.add("fail", number, asked),
            Ending::Unknown => self.add("info", number, asked),
        }
    }

    fn add(&self, kind: &str, process: u64, value: Value) {
        let time = turmoil::sim_elapsed().unwrap_or_default().as_nanos() as u64;
        let line = json!({"type": kind, "process": process, "time": time, "value": value});
        writeln!(self.lines.borrow_mut(), "{line}").unwrap();
    }

    pub fn check(&self, seed: u64) -> String {
        let lines = self.lines.take();
        let options = adya::Opts { timeout: Duration::from_secs(600), ..Default::default() };
        let report = adya::check(
            &adya::History::from_json(&lines).unwrap(),
            adya::Workload::ListAppend,
            &options,
        );
        assert_eq!(report.valid, adya::Valid::True, "seed {seed}: {:#?}", report.anomalies);
        let count = |kind: &str| lines.matches(&format!("\"{kind}\"")).count();
        println!("{} committed, {} aborted, {} unknown", count("ok"), count("fail"), count("info"));
        lines
    }
}
