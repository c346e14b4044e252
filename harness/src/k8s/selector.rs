//! Requirements on labels, which make up both node affinities and label selectors.
//!
//! Their text form is that of `kubectl --selector`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::labels::{Labels, validate_key, validate_value};
use crate::util::text::{abbreviated_list, joined};

/// The operators that stand between a key and one value. `=` must be tried after `!=` and `==`,
/// which contain it.
const INFIX_OPERATORS: [(&str, Operator); 5] = [
    ("!=", Operator::NotIn),
    ("==", Operator::In),
    ("=", Operator::In),
    (">", Operator::Gt),
    ("<", Operator::Lt),
];

/// How a [`Requirement`] compares a label with its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// A condition on one label, such as `a=b`, `!c` or `d in (e, f)`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Requirement {
    /// Like the text form, but with a long list of values cut short.
    pub fn abbreviated(&self) -> String {
        let key = &self.key;
        let values = abbreviated_list(&self.values);
        match self.operator {
            Operator::In if self.values.len() > 1 => format!("{key} in ({values})"),
            Operator::NotIn if self.values.len() > 1 => format!("{key} notin ({values})"),
            _ => self.to_string(),
        }
    }

    /// Whether `labels` meet the requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_value(labels.get(&self.key).map(String::as_str))
    }

    /// Whether a label with this value meets the requirement. `None` stands for a missing label.
    pub fn matches_value(&self, value: Option<&str>) -> bool {
        match self.operator {
            Operator::In => self.lists(value),
            Operator::NotIn => !self.lists(value),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => self.compare_with_bound(value) == Some(Ordering::Greater),
            Operator::Lt => self.compare_with_bound(value) == Some(Ordering::Less),
        }
    }

    fn lists(&self, value: Option<&str>) -> bool {
        value.is_some_and(|value| self.values.iter().any(|listed| listed == value))
    }

    /// Compares `value` with the requirement's first value, if both are integers.
    fn compare_with_bound(&self, value: Option<&str>) -> Option<Ordering> {
        let value: i64 = value?.parse().ok()?;
        let bound: i64 = self.values.first()?.parse().ok()?;
        Some(value.cmp(&bound))
    }

    /// Splits `text` into a key, an operator and values, without validating the key or the values.
    fn parse_syntax(text: &str) -> Result<Self, String> {
        if let Some((head, list)) = text.split_once('(') {
            return Self::parse_set(head, list)
                .ok_or_else(|| format!("`{text}` is not `key in (a, b)` or `key notin (a, b)`"));
        }
        if let Some(key) = text.strip_prefix('!') {
            return Ok(Self::from_parts(key, Operator::DoesNotExist, &[]));
        }
        for (symbol, operator) in INFIX_OPERATORS {
            if let Some((key, value)) = text.split_once(symbol) {
                return Ok(Self::from_parts(key, operator, &[value]));
            }
        }
        Ok(Self::from_parts(text, Operator::Exists, &[]))
    }

    /// Parses `key in (a, b)` or `key notin (a, b)`, given the text before and after the `(`.
    fn parse_set(head: &str, list: &str) -> Option<Self> {
        let values: Vec<&str> = list.strip_suffix(')')?.split(',').collect();
        let words: Vec<&str> = head.split_whitespace().collect();
        match words[..] {
            [key, "in"] => Some(Self::from_parts(key, Operator::In, &values)),
            [key, "notin"] => Some(Self::from_parts(key, Operator::NotIn, &values)),
            _ => None,
        }
    }

    fn from_parts(key: &str, operator: Operator, values: &[&str]) -> Self {
        Self {
            key: key.trim().to_owned(),
            operator,
            values: values.iter().map(|value| value.trim().to_owned()).collect(),
        }
    }
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let requirement = Self::parse_syntax(text)?;

        validate_key(&requirement.key)?;
        let is_numeric = matches!(requirement.operator, Operator::Gt | Operator::Lt);
        for value in &requirement.values {
            validate_value(value)?;
            if is_numeric && value.parse::<i64>().is_err() {
                return Err(format!("`{text}` must compare with a whole number"));
            }
        }
        Ok(requirement)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let values = self.values.join(", ");
        let has_one_value = self.values.len() == 1;
        match self.operator {
            Operator::In if has_one_value => write!(f, "{key}={values}"),
            Operator::NotIn if has_one_value => write!(f, "{key}!={values}"),
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt => write!(f, "{key}>{values}"),
            Operator::Lt => write!(f, "{key}<{values}"),
        }
    }
}

/// A label selector such as `a=b,!c,d in (e, f)`. Labels must meet all of its requirements.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    /// Iterates over the label keys that the selector refers to.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("a selector can't be empty".into());
        }

        let mut requirements = vec![];
        for part in split_requirements(text) {
            requirements.push(part.parse::<Requirement>()?);
        }
        Ok(Self(requirements))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&joined(&self.0, ","))
    }
}

/// Splits a selector at each comma that is not inside parentheses.
fn split_requirements(text: &str) -> Vec<&str> {
    let mut parts = vec![];
    let mut part_start = 0;
    let mut in_parentheses = false;
    for (offset, character) in text.char_indices() {
        match character {
            '(' => in_parentheses = true,
            ')' => in_parentheses = false,
            ',' if !in_parentheses => {
                parts.push(&text[part_start..offset]);
                part_start = offset + 1;
            }
            _ => {}
        }
    }
    parts.push(&text[part_start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_can_match_and_fail() {
        let labels = Labels::from([
            ("a".into(), "b".into()),
            ("n".into(), "4".into()),
            ("e".into(), "".into()),
        ]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);

        let matching = [
            "a",
            "a=b",
            "a == b",
            "a!=c",
            "z!=c",
            "!z",
            "a in (c, b),n>3",
            "z notin (b)",
            "n<5",
            "e=",
        ];
        for text in matching {
            assert!(matches(text), "{text}");
        }

        let not_matching = [
            "z",
            "a=c",
            "a!=b",
            "!a",
            "a in (c,d)",
            "a notin (b,c)",
            "n>4",
            "a<5",
            "z=",
            "a,z",
        ];
        for text in not_matching {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_rejected() {
        let malformed = [
            "", "a,", "a=b=c", "!a=b", "a in b", "a in (b", "a of (b)", "a>b", "a b",
        ];
        for text in malformed {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
