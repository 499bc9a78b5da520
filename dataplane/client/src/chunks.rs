//! Joins values that a stream cut across messages.

use prost_types::Value;
use prost_types::value::Kind;
use tonic::Status;

/// Holds the first part of a value until the rest comes.
#[derive(Default)]
pub struct Chunks(Option<Value>);

impl Chunks {
    /// Adds to `whole` those of a message's values that are complete.
    pub fn join(
        &mut self,
        values: Vec<Value>,
        last_continues: bool,
        whole: &mut Vec<Value>,
    ) -> Result<(), Status> {
        let mut values = values.into_iter();
        if let Some(mut head) = self.0.take() {
            values.next().map(|tail| merge(&mut head, tail)).transpose()?;
            whole.push(head);
        }
        whole.extend(values);
        self.0 = whole.pop_if(|_| last_continues);
        Ok(())
    }
}

fn merge(head: &mut Value, tail: Value) -> Result<(), Status> {
    match (&mut head.kind, tail.kind) {
        (Some(Kind::StringValue(head)), Some(Kind::StringValue(tail))) => *head += &tail,
        (Some(Kind::ListValue(head)), Some(Kind::ListValue(tail))) => {
            let mut tail = tail.values.into_iter();
            let can_be_cut = |last: &&mut Value| {
                matches!(last.kind, Some(Kind::StringValue(_) | Kind::ListValue(_)))
            };
            if let Some(last) = head.values.last_mut().filter(can_be_cut) {
                tail.next().map(|first| merge(last, first)).transpose()?;
            }
            head.values.extend(tail);
        }
        _ => return Err(Status::internal("the parts of a chunked value are of different kinds")),
    }
    Ok(())
}
