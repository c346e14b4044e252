//! Works out which objects an assertion tree is about, from its type and metadata.

use serde_json::Value;

use super::{EvaluationError, Key, Lookup, Scope, Text, fill_text};
use crate::k8s::labels::Labels;

impl Lookup {
    /// Returns the lookup for the objects that a tree is about. `None` means that the tree lacks an
    /// `apiVersion` or a `kind`, and so is about bindings.
    pub fn for_tree(tree: &Value, scope: &Scope) -> Result<Option<Self>, EvaluationError> {
        let metadata = &tree["metadata"];
        let fill_field = |field: &Value| fill_text(field.as_str().unwrap_or_default(), scope);
        let lookup = Self {
            api_version: fill_field(&tree["apiVersion"])?,
            kind: fill_field(&tree["kind"])?,
            namespace: fill_field(&metadata["namespace"])?,
            name: fill_field(&metadata["name"])?,
            labels: selector_labels(&metadata["labels"], scope)?,
        };

        if lookup.api_version.is_empty() || lookup.kind.is_empty() {
            return Ok(None);
        }
        Ok(Some(lookup))
    }
}

/// Returns the entries of a tree's `labels` that a label selector can express.
fn selector_labels(labels: &Value, scope: &Scope) -> Result<Labels, EvaluationError> {
    let mut selector = Labels::new();
    for (key, value) in labels.as_object().into_iter().flatten() {
        if let Some(value) = value.as_str()
            && is_plain_key(key)
        {
            selector.insert(key.clone(), fill_text(value, scope)?);
        }
    }
    Ok(selector)
}

/// Whether a key uses none of Chainsaw's syntax.
fn is_plain_key(source: &str) -> bool {
    let Ok(key) = source.parse::<Key>() else {
        return false;
    };
    key.index_variable.is_none()
        && key.binding.is_none()
        && matches!(&key.text, Text::Literal(name) if name == source)
}
