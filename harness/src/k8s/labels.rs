//! Validates label keys, label values and object names by Kubernetes' rules.
//!
//! Each error is a message for the user that states the rule.

use std::collections::BTreeMap;

/// Label values by key.
pub type Labels = BTreeMap<String, String>;

/// The key of the label and of the taint that mark a control-plane node.
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// The key of the label that names a node's operating system.
pub const OS_LABEL: &str = "kubernetes.io/os";

/// The limit for a label value, for a key without its prefix, and for a namespace.
const MAX_NAME_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;

/// Checks the key of a label or a taint.
pub fn validate_key(key: &str) -> Result<(), String> {
    let is_valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_name(name),
        None => is_label_name(key),
    };
    if is_valid {
        return Ok(());
    }
    Err(format!(
        "`{key}` is not a valid key: it is an optional DNS prefix and `/`, then up to 63 \
         letters, digits, `-`, `_` or `.` that start and end with a letter or digit"
    ))
}

/// Checks the value of a label or a taint.
pub fn validate_value(value: &str) -> Result<(), String> {
    if value.is_empty() || is_label_name(value) {
        return Ok(());
    }
    Err(format!(
        "`{value}` is not a valid value: it is empty, or up to 63 letters, digits, `-`, `_` \
         or `.` that start and end with a letter or digit"
    ))
}

/// Checks the name of a node. The name is also the value of the node's hostname label, so it must
/// be short enough for a label.
pub fn validate_node_name(name: &str) -> Result<(), String> {
    if is_dns_subdomain(name) && name.len() <= MAX_NAME_LENGTH {
        return Ok(());
    }
    Err(format!(
        "`{name}` is not a valid node name: use up to 63 lower-case letters, digits, `-` or `.`"
    ))
}

/// Checks the name of a namespace.
pub fn validate_namespace(name: &str) -> Result<(), String> {
    if is_dns_subdomain(name) && name.len() <= MAX_NAME_LENGTH && !name.contains('.') {
        return Ok(());
    }
    Err(format!(
        "`{name}` is not a valid namespace: use up to 63 lower-case letters, digits or `-`"
    ))
}

/// Checks the name of an extended resource, such as `nvidia.com/gpu`, which must have a domain.
pub fn validate_resource(name: &str) -> Result<(), String> {
    if name.contains('/') && validate_key(name).is_ok() {
        return Ok(());
    }
    Err(format!(
        "`{name}` is not an extended resource, such as nvidia.com/gpu"
    ))
}

/// Whether `text` is valid as a non-empty label value, or as a key without its prefix.
fn is_label_name(text: &str) -> bool {
    text.len() <= MAX_NAME_LENGTH && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_dns_subdomain(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= MAX_SUBDOMAIN_LENGTH
        && text
            .split('.')
            .all(|part| is_word(part, is_alphanumeric, "-"))
}

/// Whether `text` starts and ends with an alphanumeric character, and has only such characters and
/// `punctuation` in between.
fn is_word(text: &str, is_alphanumeric: fn(char) -> bool, punctuation: &str) -> bool {
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|c| is_alphanumeric(c) || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_qualified_name_grammar() {
        for key in [
            "a",
            "A_b.c",
            "nvidia.com/gpu.deploy.driver",
            &"a".repeat(63),
        ] {
            assert_eq!(validate_key(key), Ok(()));
        }
        for key in [
            "",
            "a//b",
            "/a",
            "a/",
            "A.com/b",
            "a..b/c",
            "-a",
            "a b",
            "é",
            &"a".repeat(64),
        ] {
            assert!(validate_key(key).is_err(), "{key}");
        }
    }

    #[test]
    fn a_value_may_be_empty_but_has_no_slash() {
        assert_eq!(validate_value(""), Ok(()));
        assert!(validate_value("a/b").is_err());
    }
}
