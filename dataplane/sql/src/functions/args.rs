use std::{any::Any, cell::RefCell, sync::Arc};

use toji_schema::{
    Column, Date, Error, Interval, Json, Moment, Numeric, Result, Type, Value, WideNumbers,
};

use super::{Call, Zone};
use crate::{Host, plan::Expr, settings::Settings};

/// No string or array that a function makes is larger than a column could hold.
pub const MAX_BYTES: usize = Column::MAX_BYTES as usize;
/// How many things made of arguments a statement keeps.
const MAX_PREPARED: usize = 16;

type Prepared = Arc<dyn Any + Send + Sync>;

/// What a function may use beyond its arguments.
pub struct Env<'a> {
    pub settings: &'a Settings,
    /// There is none while planning, when only casts and constructors are evaluated.
    host: Option<&'a dyn Host>,
    /// For each of some calls, by its address, the last argument and what was made of it.
    prepared: RefCell<Vec<(usize, Value, Prepared)>>,
}

impl<'a> Env<'a> {
    pub fn new(settings: &'a Settings, host: Option<&'a dyn Host>) -> Self {
        Self { settings, host, prepared: RefCell::default() }
    }
}

/// The arguments of a call. They have the types of the signature that analysis chose.
pub struct Args<'a> {
    pub values: &'a [Value],
    pub expr: &'a Expr,
    pub call: &'a Call,
    pub env: &'a Env<'a>,
}

macro_rules! accessors {
    ($($name:ident -> $ty:ty: $($variant:ident($value:ident) => $result:expr),+;)*) => {$(
        #[inline]
        pub fn $name(&self, position: usize) -> $ty {
            match &self.values[position] {
                $(Value::$variant($value) => $result,)+
                _ => unreachable!("analysis checked the arguments of {}", self.call.function.name),
            }
        }
    )*};
}

impl<'a> Args<'a> {
    accessors! {
        bool -> bool: Bool(value) => *value;
        int -> i64: Int64(value) => *value;
        float -> f64: Float64(value) => *value, Float32(value) => f64::from(*value);
        numeric -> Numeric: Numeric(value) => *value;
        text -> &'a str: String(text) => text, Json(text) => text;
        bytes -> &'a [u8]: Bytes(bytes) => bytes, String(text) => text.as_bytes();
        date -> Date: Date(date) => *date;
        moment -> Moment: Timestamp(moment) => *moment;
        interval -> Interval: Interval(interval) => *interval;
        array -> &'a [Value]: Array(elements) => elements;
    }

    pub fn json(&self, position: usize) -> Result<Json> {
        Json::parse(self.text(position), WideNumbers::Round)
    }

    pub fn has(&self, position: usize) -> bool {
        position < self.values.len()
    }

    pub fn is_null(&self, position: usize) -> bool {
        self.values[position].is_null()
    }

    pub fn ty(&self, position: usize) -> &'a Type {
        &self.expr.args[position].ty
    }

    /// Whether the first argument is a STRING, and so counts characters where BYTES count bytes.
    pub fn is_unicode(&self) -> bool {
        *self.ty(0) == Type::String
    }

    /// A value of the type of the first argument, which is STRING or BYTES or an array of them.
    pub fn same_text(&self, bytes: &[u8]) -> Result<Value> {
        fits(bytes.len())?;
        match self.ty(0).element().unwrap_or(self.ty(0)) {
            Type::String => utf8(bytes).map(Value::from),
            _ => Ok(bytes.into()),
        }
    }

    /// A float of the type of the result.
    pub fn same_float(&self, value: f64) -> Value {
        if self.expr.ty == Type::Float32 { (value as f32).into() } else { value.into() }
    }

    /// The time zone that an argument names, or the database's if there is no such argument.
    pub fn zone(&self, position: usize) -> Result<Zone> {
        match self.has(position) {
            true => {
                Ok(Zone::clone(&*self.prepared(position, || Zone::parse(self.text(position)))?))
            }
            false => Ok(self.env.settings.zone.clone()),
        }
    }

    pub fn host(&self) -> &'a dyn Host {
        self.env.host.expect("functions are not called while planning")
    }

    /// Makes something of an argument, but not again while the argument stays the same.
    pub fn prepared<T: Any + Send + Sync>(
        &self,
        position: usize,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let (site, value) = (std::ptr::from_ref(self.call).addr(), &self.values[position]);
        let mut recent = self.env.prepared.borrow_mut();
        let is_same = |other: &Value| match (other, value) {
            (Value::Array(a), Value::Array(b)) => Arc::ptr_eq(a, b),
            _ => other == value,
        };
        let known = recent.iter().find(|known| known.0 == site && is_same(&known.1));
        let known = self.call.prepared.get().or(known.map(|known| &known.2));
        if let Some(Ok(known)) = known.cloned().map(Arc::downcast) {
            return Ok(known);
        }
        let made = Arc::new(make()?);
        if self.expr.args[position].as_constant().is_some() {
            self.call.prepared.get_or_init(|| made.clone());
        } else {
            recent.retain(|known| known.0 != site);
            recent.truncate(MAX_PREPARED - 1);
            recent.push((site, value.clone(), made.clone()));
        }
        Ok(made)
    }
}

/// An error in evaluation.
pub fn fail<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::out_of_range(message))
}

/// The value, unless it could not be represented in the type that `what` names.
pub fn or_overflow(value: Option<impl Into<Value>>, what: &str) -> Result<Value> {
    value.map_or_else(|| fail(format!("{what} overflow")), |value| Ok(value.into()))
}

pub fn fits(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES { fail("A function's result is larger than 10 MiB") } else { Ok(()) }
}

pub fn array_of(elements: impl IntoIterator<Item = Value>) -> Result<Value> {
    try_array_of(elements.into_iter().map(Ok))
}

pub fn try_array_of(elements: impl IntoIterator<Item = Result<Value>>) -> Result<Value> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    for element in elements {
        // As stored, an element takes about a quarter of the memory that it does here.
        bytes += all.push_mut(element?).size() - size_of::<Value>() * 3 / 4;
        fits(bytes)?;
    }
    Ok(Value::Array(all.into()))
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).or_else(|_| fail("The bytes are not valid UTF-8"))
}

/// The start of a text, quoted for a message.
pub fn excerpt(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(100)])
}
