use std::time::Duration;

use toji_schema::{Error, Result, Schema, Value};

use super::{Editor, require, sequence};
use crate::{functions::Zone, syntax::ddl_ast::OptionList};

const HOUR: Duration = Duration::from_secs(3600);

/// Spanner's options for features that are not built.
const REFUSED: [&str; 8] = [
    "locality_group",
    "columnar_policy",
    "default_leader",
    "read_lease_regions",
    "witness_location",
    "enable_key_visualizer",
    "fulltext_dictionary_table",
    "fulltext_dictionary_staleness",
];

pub fn invalid_option(name: &str, value: &Value) -> Error {
    match REFUSED.contains(&name) {
        true => Error::unimplemented(format!("the option {name}")),
        false => Error::invalid(format!("Option {name} is unknown, or cannot be {value}")),
    }
}

/// For a place where no option is built.
pub fn refuse_all(options: &[(String, Value)]) -> Result<()> {
    options.first().map_or(Ok(()), |(name, value)| Err(invalid_option(name, value)))
}

/// Such as `90m` or `7d`, from an hour to a week.
fn parse_retention(text: &str) -> Option<Duration> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let (_, seconds) =
        [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)].into_iter().find(|own| own.0 == unit)?;
    let period = Duration::from_secs(u64::from(count.parse::<u32>().ok()?) * seconds);
    (HOUR..=HOUR * 24 * 7).contains(&period).then_some(period)
}

/// How long the database keeps old versions.
pub fn retention_period(schema: &Schema) -> Duration {
    schema.text_option("version_retention_period").and_then(parse_retention).unwrap_or(HOUR)
}

impl Editor {
    pub(super) fn set_database_options(&mut self, options: &OptionList) -> Result<()> {
        for (name, value) in options {
            let text = if let Value::String(text) = value { &**text } else { "" };
            let is_valid = match name.as_str() {
                "version_retention_period" => parse_retention(text).is_some(),
                "default_time_zone" => {
                    require!(
                        self.schema.tables().next().is_none(),
                        "default_time_zone cannot be changed once the database has tables."
                    );
                    Zone::parse(text).is_ok()
                }
                "default_sequence_kind" => {
                    let is_kept = self.schema.options.get(name).is_none_or(|old| old == value);
                    require!(is_kept, "default_sequence_kind cannot be changed once it is set.");
                    text == sequence::KIND
                }
                "optimizer_version" => matches!(value, Value::Int64(1..)),
                "optimizer_statistics_package" => !text.is_empty(),
                "use_unenforced_foreign_key_for_query_optimization" => {
                    matches!(value, Value::Bool(_))
                }
                _ => return Err(invalid_option(name, value)),
            };
            match value {
                Value::Null => self.schema.options.remove(name),
                _ if is_valid => self.schema.options.insert(name.clone(), value.clone()),
                _ => return Err(invalid_option(name, value)),
            };
        }
        Ok(())
    }
}
