//! Taints, and the tolerations that pass them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::labels;
use crate::util::text::suggestion;

/// What a cordon turns into.
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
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
        let all = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];
        all.into_iter()
            .find(|effect| effect.name() == text)
            .ok_or_else(|| {
                format!(
                    "`{text}` is not a taint effect; {}",
                    suggestion(text, &all.map(Self::name))
                )
            })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: Effect,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: Effect) -> Result<Self, String> {
        labels::validate_key(key)?;
        labels::validate_value(value)?;
        Ok(Self {
            key: key.into(),
            value: value.into(),
            effect,
        })
    }

    /// A `NoSchedule` taint with no value, as Kubernetes' own are.
    pub fn no_schedule(key: &str) -> Self {
        Self {
            key: key.into(),
            value: String::new(),
            effect: Effect::NoSchedule,
        }
    }

    /// A node holds one taint for each key and effect.
    pub fn replaces(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (pair, effect) = text.split_once(':').ok_or_else(|| {
            format!("the taint `{text}` has no effect; write it like `{text}:NoSchedule`")
        })?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Self::new(key, value, effect.parse()?)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(
            f,
            "{}{equals}{}:{}",
            self.key,
            self.value,
            self.effect.name()
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn of_any_value(key: &str, effect: Effect) -> Self {
        Self {
            key: key.into(),
            operator: "Exists".into(),
            effect: effect.name().into(),
            ..Self::default()
        }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let fits_value = match self.operator.as_str() {
            "Exists" => true,
            "" | "Equal" => self.value == taint.value,
            _ => false,
        };
        fits_value
            && (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect.name())
    }
}

impl fmt::Display for Toleration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = [
            ("key", &self.key),
            ("operator", &self.operator),
            ("value", &self.value),
            ("effect", &self.effect),
        ];
        let given = fields.iter().filter(|(_, value)| !value.is_empty());
        write!(
            f,
            "{{{}}}",
            crate::util::text::joined(given.map(|(name, value)| format!("{name}: {value}")), ", ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_are_spelled_as_kubectl_spells_them() {
        for text in ["a:NoExecute", "nvidia.com/gpu=present:NoSchedule"] {
            assert_eq!(text.parse::<Taint>().unwrap().to_string(), text);
        }
        for text in [
            "a",
            "a=b",
            ":NoSchedule",
            "a=b=c:NoSchedule",
            "a:b:NoSchedule",
            "a:noschedule",
        ] {
            assert!(text.parse::<Taint>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_toleration_must_fit_key_value_and_effect() {
        let taint = "gpu=true:NoSchedule".parse().unwrap();
        let tolerates = |yaml| {
            serde_saphyr::from_str::<Toleration>(yaml)
                .unwrap()
                .tolerates(&taint)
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
}
