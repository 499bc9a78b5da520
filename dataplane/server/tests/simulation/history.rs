//! What the clients saw, as the list-append history that `adya` checks.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Default)]
pub struct History(RefCell<Vec<Value>>);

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
        let number = self.0.borrow().len() as u64;
        self.add("invoke", number, Value::Null);
        Attempt { number, steps: Vec::new() }
    }

    pub fn end(&self, Attempt { number, steps }: Attempt, ending: Ending) {
        let unanswered =
            |step: &Value| if step[0] == "r" { json!(["r", step[1], null]) } else { step.clone() };
        let asked = Value::from_iter(steps.iter().map(unanswered));
        self.0.borrow_mut()[number as usize]["value"] = asked.clone();
        tracing::debug!(target: "toji", "a transaction ended {ending:?}");
        match ending {
            Ending::Committed => self.add("ok", number, steps.into()),
            Ending::Aborted => self.add("fail", number, asked),
            Ending::Unknown => self.add("info", number, asked),
        }
    }

    fn add(&self, kind: &str, process: u64, value: Value) {
        let time = toji_env::simulated::running().1.as_nanos() as u64;
        let line = json!({"type": kind, "process": process, "time": time, "value": value});
        self.0.borrow_mut().push(line);
    }

    pub fn check(&self) -> String {
        let lines = self.0.take().iter().map(Value::to_string).collect::<Vec<_>>().join("\n");
        let options = adya::Opts { timeout: Duration::from_secs(600), ..Default::default() };
        let history = adya::History::from_json(&lines).unwrap();
        let report = adya::check(&history, adya::Workload::ListAppend, &options);
        assert_eq!(report.valid, adya::Valid::True, "{:#?}", report.anomalies);
        lines
    }
}
