use std::fmt;

use serde::{Deserialize, Serialize};

/// A decimal of 38 digits, nine of them after the point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Numeric(i128);

impl Numeric {
    /// One, in the units of [`Self::scaled`].
    pub const ONE: i128 = 1_000_000_000;

    pub fn from_scaled(scaled: i128) -> Option<Self> {
        (scaled.unsigned_abs() < 10u128.pow(38)).then_some(Self(scaled))
    }

    /// The number of billionths.
    pub fn scaled(self) -> i128 {
        self.0
    }

    /// Parses a decimal, perhaps with an exponent, and rounds halves away from zero.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_noting_loss(text).map(|(number, _)| number)
    }

    /// As [`Self::parse`], but refuses a number that would be rounded.
    pub fn parse_exact(text: &str) -> Option<Self> {
        Self::parse_noting_loss(text).and_then(|(number, lost)| (!lost).then_some(number))
    }

    fn parse_noting_loss(text: &str) -> Option<(Self, bool)> {
        let text = text.trim_ascii();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        // How many of the digits come before the place where rounding happens.
        let kept = exponent.parse::<i64>().ok()?.saturating_add(whole.len() as i64 + 9);
        let (mut scaled, mut lost, mut count) = (0i128, false, 0);
        for digit in digits().map(|digit| i128::from(digit - b'0')) {
            if count < kept {
                scaled = scaled.checked_mul(10)?.checked_add(digit)?;
            } else {
                scaled = scaled.checked_add((count == kept && digit >= 5).into())?;
                lost |= digit != 0;
            }
            count += 1;
        }
        if scaled != 0 && kept > count {
            scaled = scaled.checked_mul(10i128.checked_pow((kept - count).try_into().ok()?)?)?;
        }
        Some((Self::from_scaled(if text.starts_with('-') { -scaled } else { scaled })?, lost))
    }

    /// The nearest FLOAT64.
    pub fn to_f64(self) -> f64 {
        match self.0.unsigned_abs() {
            exact if exact < 1 << 53 => self.0 as f64 / Self::ONE as f64,
            _ => self.to_string().parse().expect("a decimal is a float"),
        }
    }
}

impl From<i64> for Numeric {
    fn from(value: i64) -> Self {
        Self(i128::from(value) * Self::ONE)
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        let (whole, fraction) = (self.0.abs() / Self::ONE, self.0.abs() % Self::ONE);
        write!(f, "{sign}{whole}{}", super::fraction_text(fraction).trim_end_matches('0'))
    }
}
