//! Merges JSON trees, and reads and writes their values by path.

use serde_json::{Map, Value};

/// Applies `patch` to `base` as a JSON merge patch: maps are merged, `null` removes a field, and
/// any other value replaces what was there.
pub fn merge(base: &mut Value, patch: &Value) {
    let Some(patch_fields) = patch.as_object() else {
        base.clone_from(patch);
        return;
    };

    let mut fields = match base.take() {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    for (name, value) in patch_fields {
        if value.is_null() {
            fields.remove(name);
        } else {
            merge(fields.entry(name).or_insert(Value::Null), value);
        }
    }
    *base = fields.into();
}

/// Whether a template or an operator would treat `value` as "on". Null, false, zero and empty
/// values are "off".
pub fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

/// One segment of a path into a JSON tree.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Field(String),
    Index(usize),
}

/// Returns every scalar, empty map and empty list in `tree`, each with its path.
pub fn leaves(tree: &Value) -> Vec<(Vec<Key>, &Value)> {
    let children = children(tree);
    if children.is_empty() {
        return vec![(vec![], tree)];
    }

    let mut found = vec![];
    for (key, child) in children {
        for (mut path, leaf) in leaves(child) {
            path.insert(0, key.clone());
            found.push((path, leaf));
        }
    }
    found
}

fn children(tree: &Value) -> Vec<(Key, &Value)> {
    match tree {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (Key::Field(name.clone()), value))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (Key::Index(index), item))
            .collect(),
        _ => vec![],
    }
}

/// Returns the value at `path`, if there is one.
pub fn get<'a>(tree: &'a Value, path: &[Key]) -> Option<&'a Value> {
    path.iter().try_fold(tree, |value, key| match key {
        Key::Field(name) => value.get(name),
        Key::Index(index) => value.get(index),
    })
}

/// Sets the value at `path`, creating the maps that lead to it.
///
/// The value is dropped if the path asks for a field of something that is neither a map nor null,
/// or for an index that does not exist yet.
pub fn set(tree: &mut Value, path: &[Key], value: Value) {
    match path {
        [] => *tree = value,
        [Key::Field(name), rest @ ..] if tree.is_object() || tree.is_null() => {
            set(&mut tree[name], rest, value)
        }
        [Key::Index(index), rest @ ..] if tree.get(index).is_some() => {
            set(&mut tree[index], rest, value)
        }
        _ => {}
    }
}

/// Formats a path in the syntax of Helm's `--set`, such as `a.b[0].nvidia\.com/gpu`.
pub fn helm_path(path: &[Key]) -> String {
    let text: String = path
        .iter()
        .map(|key| match key {
            Key::Field(name) => format!(".{}", name.replace('.', "\\.")),
            Key::Index(index) => format!("[{index}]"),
        })
        .collect();

    // Helm's values are a map, so a path starts with a field, which needs no leading dot.
    text.chars().skip(1).collect()
}

/// Parses a path in the syntax of Helm's `--set`.
pub fn parse_helm_path(text: &str) -> Option<Vec<Key>> {
    let mut path = Vec::new();
    for segment in text.replace("\\.", "\0").split('.') {
        let mut parts = segment.split('[');
        path.push(Key::Field(
            parts
                .next()
                .filter(|name| !name.is_empty())?
                .replace('\0', "."),
        ));
        for index in parts {
            path.push(Key::Index(
                index.strip_suffix(']')?.parse::<u16>().ok()?.into(),
            ));
        }
    }
    Some(path)
}

/// Removes the null fields of every map in `tree`. To Kubernetes they are the same as missing ones.
pub fn remove_nulls(tree: &mut Value) {
    match tree {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Iterates over the items of a list. Any other value has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
