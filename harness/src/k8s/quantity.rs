//! Resource quantities, read exactly.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// An amount in thousandths, which is as fine as the scheduler counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Quantity(i128);

impl Quantity {
    pub fn whole(count: u32) -> Self {
        Self(i128::from(count) * 1000)
    }

    pub fn gibibytes(count: u32) -> Self {
        Self(Self::whole(count).0 << 30)
    }

    pub fn thousandths(self) -> u128 {
        self.0.unsigned_abs()
    }

    /// The whole part, for what is counted.
    pub fn count(self) -> u32 {
        u32::try_from(self.0 / 1000).unwrap_or(u32::MAX)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// What is left, which is never less than nothing.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0).max(0))
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        thousandths(text)
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a quantity, such as 4, 500m or 64Gi"))
    }
}

impl TryFrom<String> for Quantity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

fn thousandths(text: &str) -> Option<i128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let (twos, tens) = if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (index + 1), 0)
    } else if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (i64::try_from(index).ok()? - 3))
    } else {
        (
            0,
            suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        )
    };
    let tens = tens + 3 - i64::try_from(fraction.len()).ok()?;
    let scale = 10_i128.saturating_pow(u32::try_from(tens.abs()).ok()?);
    let amount = digits.saturating_mul(1 << twos);
    // Kubernetes rounds up, so that a tiny request still counts.
    Some(if tens >= 0 {
        amount.saturating_mul(scale)
    } else {
        amount / scale + i128::from(amount % scale != 0)
    })
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("Gi", 1000 << 30), ("Mi", 1000 << 20), ("", 1000)];
        match units
            .into_iter()
            .find(|(_, size)| self.0 >= *size && self.0 % size == 0)
        {
            Some((unit, size)) => write!(f, "{}{unit}", self.0 / size),
            None if self.0 == 0 => f.write_str("0"),
            None => write!(f, "{}m", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        let quantity = |text: &str| text.parse::<Quantity>().unwrap();
        for (a, b) in [
            ("1Ki", "1024"),
            ("0.5", "500m"),
            ("1e3", "1k"),
            ("1.5Gi", "1536Mi"),
            ("1n", "1m"),
            ("1E", "1e18"),
        ] {
            assert_eq!(quantity(a), quantity(b));
        }
        assert!(quantity("1Ei") > quantity("1E"));
        assert_eq!(
            ["64Gi", "0", "1500m", "16"].map(|text| quantity(text).to_string()),
            ["64Gi", "0", "1500m", "16"]
        );
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "Gi", "1GB", "1.2.3", "-1", "1 Gi", "1e"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
