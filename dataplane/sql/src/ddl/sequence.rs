use toji_schema::{Error, Result, Sequence, Tag, Value};

use super::{Editor, options::invalid_option, require};
use crate::syntax::ddl_ast::OptionList;

pub const KIND: &str = "bit_reversed_positive";

fn set_options(sequence: &mut Sequence, options: &OptionList) -> Result<()> {
    let (mut min, mut max) = sequence.skip_range.unzip();
    for (name, value) in options {
        let number = if let Value::Int64(number) = value { Some(*number) } else { None };
        match (name.as_str(), value) {
            ("sequence_kind", Value::String(kind)) if **kind == *KIND => {
                sequence.explicit_kind = true
            }
            ("skip_range_min", Value::Int64(_) | Value::Null) => min = number,
            ("skip_range_max", Value::Int64(_) | Value::Null) => max = number,
            ("start_with_counter", Value::Int64(1..) | Value::Null) => {
                sequence.start_with_counter = number
            }
            ("start_with_counter", Value::Int64(_)) => {
                require!(false, "start_with_counter must be positive.")
            }
            _ => return Err(invalid_option(name, value)),
        }
    }
    if min.is_some() != max.is_some() || min > max {
        return Err(Error::precondition(
            "A skip range needs both a minimum and a maximum, in that order",
        ));
    }
    sequence.skip_range = min.zip(max);
    Ok(())
}

impl Editor {
    pub(super) fn sequence_tag(&self, name: &str) -> Result<Tag> {
        let found = self
            .schema
            .sequence_named(name)
            .filter(|sequence| sequence.name.as_deref() == Some(name));
        found.map(|sequence| sequence.tag).ok_or_else(|| self.not_found("SEQUENCE", name))
    }

    pub(super) fn create_sequence(
        &mut self,
        name: Option<&str>,
        options: &OptionList,
    ) -> Result<Tag> {
        let (name, tag) =
            (name.map(|name| self.claim("Sequence", name)).transpose()?, self.schema.new_tag());
        let mut sequence = Sequence {
            name,
            tag,
            explicit_kind: false,
            start_with_counter: None,
            skip_range: None,
        };
        set_options(&mut sequence, options)?;
        require!(
            valid: sequence.explicit_kind || self.schema.options.contains_key("default_sequence_kind"),
            "The sequence does not have a kind. Give it one, or set the database option default_sequence_kind."
        );
        self.schema.sequences.push(sequence);
        Ok(tag)
    }

    /// Returns its tag, which is new if its counter restarts.
    pub(super) fn alter_sequence(&mut self, tag: Tag, options: &OptionList) -> Result<Tag> {
        let restarts =
            options.iter().any(|(name, value)| name == "start_with_counter" && !value.is_null());
        let new_tag = if restarts { self.schema.new_tag() } else { tag };
        for sequence in self.schema.sequences.iter_mut().filter(|sequence| sequence.tag == tag) {
            sequence.tag = new_tag;
            set_options(sequence, options)?;
        }
        Ok(new_tag)
    }
}
