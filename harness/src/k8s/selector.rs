//! Requirements on labels: the parts of a node affinity, and of a selector as kubectl spells it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::labels::{Labels, validate_key, validate_value};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Requirement {
    pub fn holds_in(&self, labels: &Labels) -> bool {
        self.holds_for(labels.get(&self.key).map(String::as_str))
    }

    pub fn holds_for(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || {
            Some((
                value?.parse::<i64>().ok()?,
                self.values.first()?.parse::<i64>().ok()?,
            ))
        };
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (key, operator, values) = if let Some((head, list)) = text.split_once('(') {
            let malformed = || format!("`{text}` is not `key in (a, b)` or `key notin (a, b)`");
            let values = list
                .strip_suffix(')')
                .ok_or_else(malformed)?
                .split(',')
                .collect();
            match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => (key, Operator::In, values),
                [key, "notin"] => (key, Operator::NotIn, values),
                _ => return Err(malformed()),
            }
        } else if let Some(key) = text.strip_prefix('!') {
            (key, Operator::DoesNotExist, vec![])
        } else {
            use Operator::{Exists, Gt, In, Lt, NotIn};
            [("!=", NotIn), ("==", In), ("=", In), (">", Gt), ("<", Lt)]
                .into_iter()
                .find_map(|(sign, operator)| {
                    text.split_once(sign)
                        .map(|(key, value)| (key, operator, vec![value]))
                })
                .unwrap_or((text, Exists, vec![]))
        };
        let values: Vec<String> = values.iter().map(|value| value.trim().to_owned()).collect();
        validate_key(key.trim())?;
        for value in &values {
            validate_value(value)?;
            if matches!(operator, Operator::Gt | Operator::Lt) && value.parse::<i64>().is_err() {
                return Err(format!("`{text}` must compare with a whole number"));
            }
        }
        Ok(Self {
            key: key.trim().into(),
            operator,
            values,
        })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(", "));
        match (self.operator, self.values.len()) {
            (Operator::In, 1) => write!(f, "{key}={values}"),
            (Operator::NotIn, 1) => write!(f, "{key}!={values}"),
            (Operator::In, _) => write!(f, "{key} in ({values})"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::Gt, _) => write!(f, "{key}>{values}"),
            (Operator::Lt, _) => write!(f, "{key}<{values}"),
        }
    }
}

/// A selector such as `a=b,!c,d in (e, f)`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.holds_in(labels))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("a selector can't be empty".into());
        }
        let mut in_list = false;
        let ends_requirement = |character: char| {
            in_list = character == '(' || (in_list && character != ')');
            character == ',' && !in_list
        };
        text.split(ends_requirement)
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::util::text::joined(&self.0, ","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_holds_and_fails() {
        let labels = Labels::from([
            ("a".into(), "b".into()),
            ("n".into(), "4".into()),
            ("e".into(), "".into()),
        ]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in [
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
        ] {
            assert!(matches(text), "{text}");
        }
        for text in [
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
        ] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn other_grammar_is_refused() {
        for text in [
            "", "a,", "a=b=c", "!a=b", "a in b", "a in (b", "a of (b)", "a>b", "a b",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
