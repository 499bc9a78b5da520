use serde::{Deserialize, Serialize};

use crate::{Error, Result, State, Tag, Type, Value};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// Rises with the column's position.
    pub cell: u32,
    pub ty: Type,
    /// Characters of a STRING or bytes of a BYTES, alone or in an array. `None` is MAX.
    pub max_length: Option<u32>,
    /// How many elements an array must have.
    pub vector_length: Option<u32>,
    pub not_null: bool,
    /// SQL for the value when an insert gives none.
    pub default: Option<String>,
    /// SQL for the value when an UPDATE statement gives none.
    pub on_update: Option<String>,
    pub generated: Option<Generated>,
    /// The sequence that gives the value when an insert gives none.
    pub identity: Option<Tag>,
    pub allow_commit_timestamp: bool,
    /// Left out of `SELECT *`.
    pub hidden: bool,
    pub state: State,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Generated {
    pub sql: String,
    pub stored: bool,
}

impl Column {
    pub const MAX_STRING_LENGTH: u32 = 2_621_440;
    pub const MAX_BYTES: u32 = 10 << 20;

    /// A public column that may be NULL, with nothing else declared.
    pub fn new(name: impl Into<String>, cell: u32, ty: Type) -> Self {
        Self {
            name: name.into(),
            cell,
            ty,
            max_length: None,
            vector_length: None,
            not_null: false,
            default: None,
            on_update: None,
            generated: None,
            identity: None,
            allow_commit_timestamp: false,
            hidden: false,
            state: State::Public,
        }
    }

    /// Whether it is computed each time that it is read from its table.
    pub fn is_virtual(&self) -> bool {
        self.generated.as_ref().is_some_and(|generated| !generated.stored)
    }

    /// Refuses a value of the right type that the column may not hold.
    pub fn check(&self, table: &str, value: &Value) -> Result<()> {
        let name = &self.name;
        let problem = match value {
            Value::Null if self.not_null => format!("{name} must not be NULL in table {table}."),
            Value::CommitTimestamp if !self.allow_commit_timestamp => format!(
                "Cannot write commit timestamp because the allow_commit_timestamp column option \
                 is not set to true for column {table}.{name}."
            ),
            Value::Array(elements) => match self.vector_length {
                Some(length)
                    if elements.len() != length as usize || elements.contains(&Value::Null) =>
                {
                    format!("Column {table}.{name} must have exactly {length} elements, none NULL.")
                }
                _ => {
                    let mut bytes = 0;
                    for element in elements.iter() {
                        self.check_length(table, element)?;
                        bytes += (element.size() - size_of::<Value>()).max(1);
                    }
                    return self.check_size(table, bytes, Self::MAX_BYTES);
                }
            },
            _ => return self.check_length(table, value),
        };
        Err(Error::precondition(problem))
    }

    fn check_length(&self, table: &str, value: &Value) -> Result<()> {
        let (size, limit) = match value {
            Value::String(text) => match self.max_length.unwrap_or(Self::MAX_STRING_LENGTH) {
                limit if text.len() <= limit as usize => return Ok(()),
                limit => (text.chars().count(), limit),
            },
            Value::Bytes(bytes) => (bytes.len(), self.max_length.unwrap_or(Self::MAX_BYTES)),
            Value::Json(text) => (text.len(), Self::MAX_BYTES),
            _ => return Ok(()),
        };
        self.check_size(table, size, limit)
    }

    fn check_size(&self, table: &str, size: usize, limit: u32) -> Result<()> {
        if size <= limit as usize {
            return Ok(());
        }
        Err(Error::precondition(format!(
            "New value exceeds the maximum size limit for this column: {table}.{}, size: {size}, \
             limit: {limit}.",
            self.name
        )))
    }
}
