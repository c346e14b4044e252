//! What the path of a request is about.

/// An object, or a collection if it has no name.
#[derive(Debug, PartialEq)]
pub struct Target<'a> {
    /// Such as `/apis/apps/v1/namespaces/a/daemonsets`.
    pub collection: String,
    pub namespace: Option<&'a str>,
    pub plural: &'a str,
    pub name: Option<&'a str>,
    pub subresource: Option<&'a str>,
}

impl<'a> Target<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else { return None };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, inner @ ..] if !inner.is_empty() => (Some(*namespace), inner),
            _ => (None, rest),
        };
        let (plural, below) = rest.split_first()?;
        let collection = format!("/{}", segments[..segments.len() - below.len()].join("/"));
        Some(Self { collection, namespace, plural, name: below.first().copied(), subresource: below.get(1).copied() })
    }

    pub fn path(&self) -> Option<String> {
        self.name.map(|name| format!("{}/{name}", self.collection))
    }

    /// Whether a write to it stores nothing, as with `kubectl exec`.
    pub fn only_connects(&self) -> bool {
        matches!(self.subresource, Some("exec" | "attach" | "portforward" | "proxy" | "token"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_told_from_what_is_in_it() {
        let parts = |path| Target::of(path).map(|own| (own.namespace, own.plural, own.name, own.subresource));
        assert_eq!(parts("/api/v1/namespaces/a"), Some((None, "namespaces", Some("a"), None)));
        assert_eq!(parts("/api/v1/namespaces/a/finalize"), Some((None, "namespaces", Some("a"), Some("finalize"))));
        assert_eq!(parts("/api/v1/namespaces/a/pods"), Some((Some("a"), "pods", None, None)));
        assert_eq!(
            parts("/apis/apps/v1/namespaces/a/sets/b/scale"),
            Some((Some("a"), "sets", Some("b"), Some("scale")))
        );
        assert_eq!(parts("/version"), None);
        assert_eq!(Target::of("/api/v1/nodes/a/status").unwrap().path().unwrap(), "/api/v1/nodes/a");
    }
}
