//! The grammar of label keys, label values and object names.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub fn validate_key(key: &str) -> Result<(), String> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_segment(name),
        None => is_segment(key),
    };
    valid.then_some(()).ok_or_else(|| {
        format!(
            "`{key}` is not a valid key: it is an optional DNS prefix and `/`, then up to 63 \
             letters, digits, `-`, `_` or `.` that start and end with a letter or digit"
        )
    })
}

pub fn validate_value(value: &str) -> Result<(), String> {
    (value.is_empty() || is_segment(value)).then_some(()).ok_or_else(|| {
        format!(
            "`{value}` is not a valid value: it is empty, or up to 63 letters, digits, `-`, `_` \
             or `.` that start and end with a letter or digit"
        )
    })
}

/// A node's name is also the value of its hostname label, which bounds its length.
pub fn validate_node_name(name: &str) -> Result<(), String> {
    (is_subdomain(name) && name.len() <= 63).then_some(()).ok_or_else(|| {
        format!("`{name}` is not a valid node name: use up to 63 lower-case letters, digits, `-` or `.`")
    })
}

pub fn validate_namespace(name: &str) -> Result<(), String> {
    (is_subdomain(name) && name.len() <= 63 && !name.contains('.'))
        .then_some(())
        .ok_or_else(|| {
            format!(
                "`{name}` is not a valid namespace: use up to 63 lower-case letters, digits or `-`"
            )
        })
}

/// An extended resource, such as `nvidia.com/gpu`, always has a domain.
pub fn validate_resource(name: &str) -> Result<(), String> {
    (name.contains('/') && validate_key(name).is_ok())
        .then_some(())
        .ok_or_else(|| format!("`{name}` is not an extended resource, such as nvidia.com/gpu"))
}

fn is_segment(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_subdomain(text: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|part| is_word(part, is_letter, "-"))
}

fn is_word(text: &str, is_letter: fn(char) -> bool, inside: &str) -> bool {
    text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.chars().all(|c| is_letter(c) || inside.contains(c))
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
