//! Small operations on JSON trees.

use serde_json::Value;

/// Lays `patch` over `base` as a JSON merge patch does: maps merge, `null` removes, and the rest replaces.
pub fn merge(base: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        return base.clone_from(patch);
    };
    let mut own = match base.take() {
        Value::Object(own) => own,
        _ => serde_json::Map::new(),
    };
    for (name, value) in fields {
        if value.is_null() {
            own.remove(name);
        } else {
            merge(own.entry(name).or_insert(Value::Null), value);
        }
    }
    *base = own.into();
}

/// Whether a template or an operator would take it for "on".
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

/// One step of a path into a tree.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Field(String),
    Index(usize),
}

/// Every value that holds no other, with its path.
pub fn leaves(tree: &Value) -> Vec<(Vec<Key>, &Value)> {
    let children: Vec<(Key, &Value)> = match tree {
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
    };
    if children.is_empty() {
        return vec![(vec![], tree)];
    }
    let below = children.into_iter().flat_map(|(key, child)| {
        leaves(child)
            .into_iter()
            .map(move |(path, leaf)| ([vec![key.clone()], path].concat(), leaf))
    });
    below.collect()
}

pub fn at<'a>(tree: &'a Value, path: &[Key]) -> Option<&'a Value> {
    path.iter().try_fold(tree, |value, key| match key {
        Key::Field(name) => value.get(name),
        Key::Index(index) => value.get(index),
    })
}

/// Sets the value at `path`, making the maps that lead to it. A list must have the index already.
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

/// A path as Helm's `--set` spells it: `a.b[0].nvidia\.com/gpu`.
pub fn helm_path(path: &[Key]) -> String {
    let each = path.iter().map(|key| match key {
        Key::Field(name) => format!(".{}", name.replace('.', "\\.")),
        Key::Index(index) => format!("[{index}]"),
    });
    each.collect::<String>().chars().skip(1).collect()
}
