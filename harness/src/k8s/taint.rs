//! Node taints, and the pod tolerations that match them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::labels;
use crate::util::text::{joined, suggestion};

/// The key of the taint that Kubernetes puts on a cordoned node.
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

/// What a taint does to the pods that do not tolerate it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    const ALL: [Self; 3] = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

impl FromStr for Effect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(effect) = Self::ALL.into_iter().find(|effect| effect.name() == text) {
            return Ok(effect);
        }
        let hint = suggestion(text, &Self::ALL.map(Self::name));
        Err(format!("`{text}` is not a taint effect; {hint}"))
    }
}

/// A taint on a node. Its text form is that of `kubectl taint`: `key=value:Effect` or `key:Effect`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: Effect,
}

impl Taint {
    /// Creates a taint, or fails if the key or the value is not valid.
    pub fn new(key: &str, value: &str, effect: Effect) -> Result<Self, String> {
        labels::validate_key(key)?;
        labels::validate_value(value)?;
        Ok(Self {
            key: key.into(),
            value: value.into(),
            effect,
        })
    }

    /// Creates a `NoSchedule` taint with no value, like those that Kubernetes itself sets.
    pub fn no_schedule(key: &str) -> Self {
        Self {
            key: key.into(),
            value: String::new(),
            effect: Effect::NoSchedule,
        }
    }

    /// Whether adding this taint replaces `other`. A node has one taint for each key and effect.
    pub fn replaces(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((pair, effect)) = text.split_once(':') else {
            return Err(format!(
                "the taint `{text}` has no effect; write it like `{text}:NoSchedule`"
            ));
        };
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Self::new(key, value, effect.parse()?)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = self.effect.name();
        if self.value.is_empty() {
            write!(f, "{}:{effect}", self.key)
        } else {
            write!(f, "{}={}:{effect}", self.key, self.value)
        }
    }
}

/// An entry of a pod's `tolerations`. It is displayed as a YAML flow map.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    /// An empty key matches every key.
    pub key: String,
    /// `Exists`, `Equal`, `Gt` or `Lt`. An empty operator means `Equal`.
    pub operator: String,
    pub value: String,
    /// An empty effect matches every effect.
    pub effect: String,
    /// How long the pod may stay despite a `NoExecute` taint. `None` means forever.
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Creates a toleration for the taints with this key and effect, whatever their value.
    pub fn for_any_value(key: &str, effect: Effect) -> Self {
        Self {
            key: key.into(),
            operator: "Exists".into(),
            effect: effect.name().into(),
            ..Self::default()
        }
    }

    /// Returns the toleration as a manifest would have it, without its empty fields.
    pub fn to_json(&self) -> serde_json::Value {
        let mut json = serde_json::json!({
            "key": self.key,
            "operator": self.operator,
            "value": self.value,
            "effect": self.effect,
            "tolerationSeconds": self.toleration_seconds,
        });
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != "");
        }
        json
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let matches_key = self.key.is_empty() || self.key == taint.key;
        let matches_effect = self.effect.is_empty() || self.effect == taint.effect.name();
        let matches_value = match self.operator.as_str() {
            "Exists" => true,
            "" | "Equal" => self.value == taint.value,
            "Gt" => compare_integers(&taint.value, &self.value) == Some(Ordering::Greater),
            "Lt" => compare_integers(&taint.value, &self.value) == Some(Ordering::Less),
            _ => false,
        };
        matches_key && matches_effect && matches_value
    }
}

/// Compares two values if both are integers in their plain form, without `+` or leading zeros.
fn compare_integers(left: &str, right: &str) -> Option<Ordering> {
    let parse = |text: &str| {
        let number = text.parse::<i64>().ok()?;
        (number.to_string() == text).then_some(number)
    };
    Some(parse(left)?.cmp(&parse(right)?))
}

impl fmt::Display for Toleration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = [
            ("key", &self.key),
            ("operator", &self.operator),
            ("value", &self.value),
            ("effect", &self.effect),
        ];
        let entries = fields
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name}: {}", to_yaml_string(value)));
        write!(f, "{{{}}}", joined(entries, ", "))
    }
}

/// Quotes a text that YAML 1.1 could take for a number, a boolean or null.
fn to_yaml_string(text: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    if text.starts_with(char::is_alphabetic) && !WORDS.contains(&text.to_lowercase().as_str()) {
        text.into()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toleration_can_be_pasted_as_yaml() {
        for text in [
            r#"{key: spot, value: "true"}"#,
            r#"{key: "n", value: "010"}"#,
        ] {
            let toleration: Toleration = serde_saphyr::from_str(text).unwrap();
            assert_eq!(toleration.to_string(), text);
        }
    }

    #[test]
    fn taints_use_the_syntax_of_kubectl() {
        for text in ["a:NoExecute", "nvidia.com/gpu=present:NoSchedule"] {
            assert_eq!(text.parse::<Taint>().unwrap().to_string(), text);
        }

        let malformed = [
            "a",
            "a=b",
            ":NoSchedule",
            "a=b=c:NoSchedule",
            "a:b:NoSchedule",
            "a:noschedule",
        ];
        for text in malformed {
            assert!(text.parse::<Taint>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_toleration_must_match_key_value_and_effect() {
        let taint: Taint = "gpu=true:NoSchedule".parse().unwrap();
        let tolerates = |yaml: &str| {
            let toleration: Toleration = serde_saphyr::from_str(yaml).unwrap();
            toleration.tolerates(&taint)
        };

        assert!(tolerates("{operator: Exists}"));
        assert!(tolerates("{key: gpu, value: 'true'}"));
        assert!(!tolerates("{key: gpu}"));
        assert!(!tolerates("{key: gpu, value: present}"));
        assert!(!tolerates(
            "{key: gpu, operator: Exists, effect: NoExecute}"
        ));
        assert!(!tolerates("{key: cpu, operator: Exists}"));
    }

    #[test]
    fn gt_and_lt_compare_the_taints_value_with_their_own() {
        let tolerates = |operator: &str, value: &str, taint: &str| {
            let toleration = Toleration {
                operator: operator.into(),
                value: value.into(),
                ..Toleration::default()
            };
            toleration.tolerates(&format!("level={taint}:NoSchedule").parse().unwrap())
        };
        assert!(tolerates("Gt", "9", "10"));
        assert!(tolerates("Lt", "10", "9"));
        assert!(!tolerates("Gt", "10", "10"));
        assert!(!tolerates("Gt", "9", "010"));
        assert!(!tolerates("Lt", "10", "high"));
    }
}
