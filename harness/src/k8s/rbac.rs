//! Reads what RBAC has refused from the API server's answer.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

static REFUSED_REQUEST: LazyLock<Regex> = LazyLock::new(|| {
    let resource = r#"resource "(?<resource>[^"]+)" in API group "(?<group>[^"]*)""#;
    let namespace = r#"(?: in the namespace "(?<namespace>[^"]+)")?"#;
    let path = r#"path "(?<path>[^"]+)""#;
    Regex::new(&format!(
        "cannot (?<verb>[a-z]+) (?:{resource}{namespace}|{path})"
    ))
    .expect("the pattern is constant")
});
static REFUSED_GRANT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"attempting to grant RBAC permissions not currently held:\s*(\{[^}]*\})")
        .expect("the pattern is constant")
});

/// A right that a client turned out to lack. It is displayed so that it completes "it may not …".
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingRight {
    Resource {
        verb: String,
        group: String,
        /// The plural name, and any subresource after a slash.
        resource: String,
        /// `None` means that the request was for the whole cluster.
        namespace: Option<String>,
    },
    Path {
        verb: String,
        path: String,
    },
    /// The client wrote a role or a binding with this rule, which it does not hold itself.
    Grant(String),
}

impl MissingRight {
    /// Reads the body of a 403, in JSON or protobuf. Returns `None` if RBAC was not what refused.
    pub fn from_response(body: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(body)
            .replace("\\\"", "\"")
            .replace("\\n", "\n");
        if let Some(grant) = REFUSED_GRANT.captures(&text) {
            return Some(Self::Grant(grant[1].into()));
        }

        let request = REFUSED_REQUEST.captures(&text)?;
        let part = |name: &str| request.name(name).map(|part| part.as_str().to_owned());
        let verb = part("verb")?;
        Some(match part("path") {
            Some(path) => Self::Path { verb, path },
            None => Self::Resource {
                verb,
                group: part("group")?,
                resource: part("resource")?,
                namespace: part("namespace"),
            },
        })
    }

    /// Says what to add to which kind of role.
    pub fn suggest_fix(&self) -> String {
        match self {
            Self::Resource {
                verb,
                group,
                resource,
                namespace,
            } => {
                let role = match namespace {
                    Some(namespace) => format!("a ClusterRole, or a Role in {namespace},"),
                    None => "a ClusterRole".into(),
                };
                format!(
                    "Bind it to {role} with:\n    \
                     {{apiGroups: [\"{group}\"], resources: [{resource}], verbs: [{verb}]}}"
                )
            }
            Self::Path { verb, path } => format!(
                "Bind it to a ClusterRole with:\n    {{nonResourceURLs: [{path}], verbs: [{verb}]}}"
            ),
            Self::Grant(_) => "Give it those rights too, or the verbs escalate and bind.".into(),
        }
    }
}

impl fmt::Display for MissingRight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource {
                verb,
                group,
                resource,
                namespace,
            } => {
                write!(f, "{verb} {resource}")?;
                if !group.is_empty() {
                    write!(f, " ({group})")?;
                }
                match namespace {
                    Some(namespace) => write!(f, " in the namespace {namespace}"),
                    None => Ok(()),
                }
            }
            Self::Path { verb, path } => write!(f, "{verb} {path}"),
            Self::Grant(rule) => write!(f, "grant rights that it lacks itself, such as {rule}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn describe(message: &str) -> Option<String> {
        let from_json =
            MissingRight::from_response(json!({"message": message}).to_string().as_bytes());
        let protobuf = [b"k8s\0\n\xff", message.as_bytes(), b"\x22\x09Forbidden"].concat();
        assert_eq!(from_json, MissingRight::from_response(&protobuf));
        from_json.map(|right| right.to_string())
    }

    #[test]
    fn only_refusals_by_rbac_name_a_right() {
        for (message, right) in [
            (
                r#"nodes "a" is forbidden: User "u" cannot patch resource "nodes" in API group "" at the cluster scope"#,
                Some("patch nodes"),
            ),
            (
                r#"User "u" cannot update resource "jobs/status" in API group "batch" in the namespace "ml""#,
                Some("update jobs/status (batch) in the namespace ml"),
            ),
            (
                r#"forbidden: User "u" cannot get path "/metrics""#,
                Some("get /metrics"),
            ),
            (
                "user \"u\" is attempting to grant RBAC permissions not currently held:\n{Verbs:[\"get\"]}",
                Some(r#"grant rights that it lacks itself, such as {Verbs:["get"]}"#),
            ),
            (r#"pods "p" is forbidden: exceeded quota: gpus"#, None),
        ] {
            assert_eq!(describe(message).as_deref(), right);
        }
    }
}
