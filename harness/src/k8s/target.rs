//! Reads from the path of a request which object or collection it is about.

use percent_encoding::percent_decode_str;

use super::paths::escape_segment;
use crate::util::text::joined;

/// The object or the collection that a request's path refers to.
#[derive(Debug, PartialEq)]
pub struct Target {
    /// The path of the collection, such as `/apis/apps/v1/namespaces/a/daemonsets`.
    pub collection: String,
    /// The API group, which is empty for the core group.
    pub group: String,
    pub namespace: Option<String>,
    /// The plural name of the resource, such as `daemonsets`.
    pub plural: String,
    /// The name of the object. `None` means that the target is the whole collection.
    pub name: Option<String>,
    pub subresource: Option<String>,
}

impl Target {
    /// Parses the path of a request.
    ///
    /// Returns `None` if the path names no resource, or if the API server could take it for another
    /// path because it has an empty, `.` or `..` segment.
    pub fn parse(path: &str) -> Option<Self> {
        let decoded = percent_decode_str(path).decode_utf8().ok()?;
        let trimmed = decoded.strip_prefix('/')?.trim_end_matches('/');
        let segments: Vec<&str> = trimmed.split('/').collect();
        if segments
            .iter()
            .any(|segment| matches!(*segment, "" | "." | ".."))
        {
            return None;
        }

        let (group, after_version) = split_group(&segments)?;
        let (namespace, after_namespace) = split_namespace(group, after_version);
        let (plural, after_plural) = after_namespace.split_first()?;

        let collection_len = segments.len() - after_plural.len();
        let collection_segments = segments[..collection_len]
            .iter()
            .map(|segment| escape_segment(segment));
        Some(Self {
            collection: format!("/{}", joined(collection_segments, "/")),
            group: group.into(),
            namespace: namespace.map(String::from),
            plural: (*plural).into(),
            name: after_plural.first().copied().map(String::from),
            subresource: after_plural.get(1).copied().map(String::from),
        })
    }

    /// Returns the path of the object without any subresource, or `None` for a collection.
    pub fn object_path(&self) -> Option<String> {
        let name = self.name.as_ref()?;
        Some(format!("{}/{}", self.collection, escape_segment(name)))
    }

    pub fn is_resource(&self, group: &str, plural: &str) -> bool {
        self.group == group && self.plural == plural
    }

    /// Whether this is a subresource that stores nothing when written to, as for `kubectl exec`.
    pub fn is_unstored_subresource(&self) -> bool {
        let Some(subresource) = self.subresource.as_deref() else {
            return false;
        };
        match (self.group.as_str(), self.plural.as_str()) {
            ("", "pods") => matches!(subresource, "exec" | "attach" | "portforward" | "proxy"),
            ("", "services") => subresource == "proxy",
            ("", "serviceaccounts") => subresource == "token",
            _ => false,
        }
    }
}

/// Returns the API group of a path, and the segments that follow the version.
fn split_group<'a>(segments: &'a [&'a str]) -> Option<(&'a str, &'a [&'a str])> {
    match segments {
        ["api", _version, rest @ ..] => Some(("", rest)),
        ["apis", group, _version, rest @ ..] => Some((*group, rest)),
        _ => None,
    }
}

/// Splits off a leading `namespaces/NAME`, unless the target is that Namespace object itself.
fn split_namespace<'a>(group: &str, segments: &'a [&'a str]) -> (Option<&'a str>, &'a [&'a str]) {
    match segments {
        // These are subresources of the Namespace, not resources in it.
        ["namespaces", _, "status" | "finalize"] if group.is_empty() => (None, segments),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
        _ => (None, segments),
    }
}
