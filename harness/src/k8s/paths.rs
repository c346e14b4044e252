//! The URL paths under which the API server serves resources.

/// The path of a resource's objects in a namespace, or in all if it is empty.
pub fn collection_path(api_version: &str, plural: &str, namespace: &str) -> String {
    match namespace {
        "" => format!("{}/{plural}", group_path(api_version)),
        _ => format!(
            "{}/namespaces/{}/{plural}",
            group_path(api_version),
            escape_segment(namespace)
        ),
    }
}

pub fn group_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!(
            "/apis/{}/{}",
            escape_segment(group),
            escape_segment(version)
        ),
        None => format!("/api/{}", escape_segment(api_version)),
    }
}

/// Keeps a user's name within one segment of a path.
pub fn escape_segment(name: &str) -> String {
    const KEPT: percent_encoding::AsciiSet =
        percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(name, &KEPT).to_string()
}
