//! Resource quantities such as `500m` or `64Gi`. They are kept as integers, so that sums and
//! comparisons are exact.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;

/// Each binary suffix, with the power of two that it stands for.
const BINARY_SUFFIXES: [(&str, u32); 6] = [
    ("Ki", 10),
    ("Mi", 20),
    ("Gi", 30),
    ("Ti", 40),
    ("Pi", 50),
    ("Ei", 60),
];

/// Each decimal suffix, with the power of ten that it stands for.
const DECIMAL_SUFFIXES: [(&str, i32); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

/// The suffixes used for display, largest first, each with its size in thousandths.
const DISPLAY_UNITS: [(&str, i128); 3] = [("Gi", 1000 << 30), ("Mi", 1000 << 20), ("", 1000)];

/// An amount of a resource, in thousandths of a unit. The scheduler counts no more finely.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Value")]
pub struct Quantity(i128);

impl Quantity {
    /// Creates a quantity of `count` units, such as CPUs or pods.
    pub fn from_units(count: u32) -> Self {
        Self(i128::from(count) * 1000)
    }

    /// Creates a quantity of `count` GiB.
    pub fn from_gibibytes(count: u32) -> Self {
        Self((i128::from(count) * 1000) << 30)
    }

    pub fn thousandths(self) -> u128 {
        self.0.unsigned_abs()
    }

    /// Returns the number of complete units, for resources that are counted, such as GPUs.
    pub fn count(self) -> u32 {
        u32::try_from(self.0 / 1000).unwrap_or(u32::MAX)
    }

    pub fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// Subtracts `other`, stopping at zero.
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0).max(0))
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_thousandths(text)
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a quantity, such as 4, 500m or 64Gi"))
    }
}

/// The API server writes a quantity as text, but a manifest may have a number.
impl TryFrom<Value> for Quantity {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(thousandths) = *self;
        if thousandths == 0 {
            return f.write_str("0");
        }
        for (suffix, size) in DISPLAY_UNITS {
            if thousandths >= size && thousandths % size == 0 {
                return write!(f, "{}{suffix}", thousandths / size);
            }
        }
        write!(f, "{thousandths}m")
    }
}

fn parse_thousandths(text: &str) -> Option<i128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let number_end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(number_end);

    // The digits are read without the decimal point, which moves into the power of ten.
    let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{integer}{fraction}").parse().ok()?;
    let decimal_places = i64::try_from(fraction.len()).ok()?;

    let multiplier = Multiplier::from_suffix(suffix)?;
    let amount = digits.saturating_mul(1 << multiplier.power_of_two);
    // Adding 3 converts units to thousandths.
    let exponent = i64::from(multiplier.power_of_ten) + 3 - decimal_places;
    let scale = 10_i128.saturating_pow(u32::try_from(exponent.abs()).ok()?);

    if exponent >= 0 {
        Some(amount.saturating_mul(scale))
    } else {
        // Kubernetes rounds up, so that a tiny request still counts.
        Some(amount / scale + i128::from(amount % scale != 0))
    }
}

/// The factor that a quantity's suffix stands for.
struct Multiplier {
    power_of_two: u32,
    power_of_ten: i32,
}

impl Multiplier {
    /// Parses a binary suffix (`Gi`), a decimal suffix (`m`) or an exponent (`e3`).
    fn from_suffix(suffix: &str) -> Option<Self> {
        if let Some(&(_, power_of_two)) = BINARY_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
            return Some(Self {
                power_of_two,
                power_of_ten: 0,
            });
        }

        let power_of_ten = match DECIMAL_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
            Some(&(_, power)) => power,
            None => suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?,
        };
        Some(Self {
            power_of_two: 0,
            power_of_ten,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn notations_of_one_amount_are_equal() {
        let equal_pairs = [
            ("1Ki", "1024"),
            ("0.5", "500m"),
            ("1e3", "1k"),
            ("1.5Gi", "1536Mi"),
            ("1n", "1m"),
            ("1E", "1e18"),
        ];
        for (left, right) in equal_pairs {
            assert_eq!(quantity(left), quantity(right));
        }
        assert!(quantity("1Ei") > quantity("1E"));

        for text in ["64Gi", "0", "1500m", "16"] {
            assert_eq!(quantity(text).to_string(), text);
        }
    }

    #[test]
    fn malformed_quantities_are_rejected() {
        for text in ["", ".", "Gi", "1GB", "1.2.3", "-1", "1 Gi", "1e"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
