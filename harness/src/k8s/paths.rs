//! Builds the URL paths under which the API server serves resources.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// Returns the path of a resource's objects in `namespace`. An empty namespace means all.
pub fn collection_path(api_version: &str, plural: &str, namespace: &str) -> String {
    let prefix = group_path(api_version);
    if namespace.is_empty() {
        format!("{prefix}/{plural}")
    } else {
        format!("{prefix}/namespaces/{}/{plural}", escape_segment(namespace))
    }
}

/// Returns the path of an API group and version, such as `/apis/apps/v1` or `/api/v1`.
pub fn group_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => {
            let group = escape_segment(group);
            let version = escape_segment(version);
            format!("/apis/{group}/{version}")
        }
        None => format!("/api/{}", escape_segment(api_version)),
    }
}

/// Percent-encodes a name from the user, so that it stays within one segment of a path.
pub fn escape_segment(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED_CHARACTERS).to_string()
}
