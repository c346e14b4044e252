//! Which objects a tree is about.

use serde_json::Value;

use super::{Key, Lookup, Scope, Stop, Text, fill_text};

impl Lookup {
    /// `None` for a tree that names no kind, and so is about bindings.
    pub fn of(tree: &Value, scope: &Scope) -> Result<Option<Self>, Stop> {
        let text = |value: &Value| fill_text(value.as_str().unwrap_or_default(), scope);
        let is_plain = |key: &str| matches!(key.parse(), Ok(Key { each: None, binds: None, text: Text::Literal(own), .. }) if own == key);
        let labels = tree["metadata"]["labels"].as_object().into_iter().flatten();
        let labels = labels
            .filter(|(key, value)| value.is_string() && is_plain(key))
            .map(|(key, value)| Ok((key.clone(), text(value)?)));
        let lookup = Self {
            api_version: text(&tree["apiVersion"])?,
            kind: text(&tree["kind"])?,
            namespace: text(&tree["metadata"]["namespace"])?,
            name: text(&tree["metadata"]["name"])?,
            labels: labels.collect::<Result<_, _>>()?,
        };
        Ok(Some(lookup).filter(|own| !own.api_version.is_empty() && !own.kind.is_empty()))
    }
}
