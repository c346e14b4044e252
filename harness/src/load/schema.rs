//! Generates the JSON Schema that editors use, from the same tables that the loader reads.
//!
//! The schema accepts everything that the loader accepts. The loader is stricter, since only it
//! knows the values of variables and the files that a scenario names.

use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::format::{MapFormat, Shape, Type};
use super::steps::include;
use super::{API_VERSION, checks, cluster, scenario, sets, steps};
use crate::model::plan::{CheckKind, StepKind};

/// Matches a text that holds a variable.
const VARIABLE: &str = r"\$\{\{";

pub fn schema() -> Value {
    let kinds = [
        ("Scenario", &scenario::SCENARIO),
        ("Cluster", &cluster::CLUSTER_FILE),
        ("Steps", &include::STEPS_FILE),
    ];
    let documents = kinds.map(|(kind, format)| {
        json!({"if": {"properties": {"kind": {"const": kind}}}, "then": map_schema(format)})
    });
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Landfall Scenario, Cluster or Steps file",
        "type": "object",
        "required": ["apiVersion", "kind"],
        "properties": {
            "apiVersion": {"const": API_VERSION},
            "kind": {"enum": ["Scenario", "Cluster", "Steps", "Profile"]},
        },
        "allOf": documents,
        "definitions": {
            "set": set_schema(),
            "group": map_schema(&cluster::GROUP),
            "step": step_schema(),
            "check": check_schema(),
        },
    })
}

fn type_schema(value_type: Type) -> Value {
    let variable = json!({"type": ["string", "null"], "pattern": VARIABLE});
    match value_type {
        Type::Any => json!({}),
        Type::Text => json!({"type": ["string", "number", "boolean", "null"]}),
        Type::TextLike(examples) => with(type_schema(Type::Text), "examples", examples()),
        Type::OneOf(words) => json!({"anyOf": [{"enum": words()}, variable]}),
        Type::OneOfAnyCase(words) => {
            let any_case = json!({"type": "string", "pattern": any_case_pattern(&words())});
            json!({"anyOf": [{"enum": words()}, any_case, variable]})
        }
        Type::Flag => json!({
            "type": ["boolean", "string", "null"],
            "pattern": format!("^(true|false)$|{VARIABLE}"),
        }),
        Type::Count => json!({
            "type": ["integer", "string", "null"],
            "minimum": 0,
            "pattern": format!("^[0-9]+$|{VARIABLE}"),
        }),
        Type::AnyMap => json!({"type": ["object", "string", "null"], "pattern": VARIABLE}),
        Type::MapOf(values) => with(
            type_schema(Type::AnyMap),
            "additionalProperties",
            type_schema(*values),
        ),
        Type::Map(format) => map_schema(format),
        Type::AnyList => json!({"type": "array"}),
        Type::List(item) => one_or_list(type_schema(*item)),
        Type::Either(types) => {
            let schemas: Vec<Value> = types.iter().copied().map(type_schema).collect();
            json!({"anyOf": schemas})
        }
        Type::Set(examples) => json!({"allOf": [reference("set")], "examples": examples}),
        Type::NodeGroups => one_or_list(reference("group")),
        Type::Steps => one_or_list(reference("step")),
        Type::Checks => one_or_list(reference("check")),
    }
}

fn map_schema(format: &MapFormat) -> Value {
    let properties = format
        .fields
        .iter()
        .map(|field| property(field.key, field.value_type, field.description));
    let schema = closed_map(properties.collect());
    match format.required_keys() {
        required if required.is_empty() => schema,
        required => with(schema, "required", required),
    }
}

fn set_schema() -> Value {
    json!({"anyOf": [
        type_schema(Type::Text),
        map_schema(&sets::SELECTION),
        map_schema(&sets::DIFFERENCE),
        {"type": "array", "items": reference("set")},
    ]})
}

fn step_schema() -> Value {
    let steps = StepKind::VARIANTS.iter().map(|&kind| {
        let (value_type, description) = steps::format(kind);
        property(kind.keyword(), value_type, description)
    });
    closed_map(steps.chain([when_property()]).collect())
}

fn check_schema() -> Value {
    let checks = CheckKind::VARIANTS.iter().map(|&kind| {
        let format = checks::format(kind);
        let (key, mut schema) = property(kind.keyword(), format.value_type, format.description);
        // `when` may stand beside a check's key, or among its fields.
        if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
            fields.extend([when_property()]);
        }
        (key, schema)
    });
    closed_map(checks.chain([when_property()]).collect())
}

/// No table has `when`, because the loader removes it before it reads a step or a check.
fn when_property() -> (String, Value) {
    property("when", Type::Text, "true, false, A == B or A != B.")
}

fn property(key: &str, value_type: Type, description: &str) -> (String, Value) {
    (
        key.into(),
        with(type_schema(value_type), "description", description),
    )
}

fn closed_map(properties: Map<String, Value>) -> Value {
    let schema = with(type_schema(Type::AnyMap), "additionalProperties", false);
    with(schema, "properties", properties)
}

/// `if` gives editors a message about the one form that was written, where `anyOf` would list both.
fn one_or_list(item: Value) -> Value {
    json!({"if": {"type": "array"}, "then": {"items": item}, "else": item})
}

fn reference(definition: &str) -> Value {
    json!({"$ref": format!("#/definitions/{definition}")})
}

fn with(mut schema: Value, keyword: &str, value: impl Into<Value>) -> Value {
    schema[keyword] = value.into();
    schema
}

/// JSON Schema's patterns have no flag for ignoring case, so each letter becomes a class: `[aA]`.
fn any_case_pattern(words: &[&str]) -> String {
    let class = |letter: char| {
        format!(
            "[{}{}]",
            letter.to_ascii_lowercase(),
            letter.to_ascii_uppercase()
        )
    };
    let words: Vec<String> = words
        .iter()
        .map(|word| word.chars().map(class).collect())
        .collect();
    format!("^({})$", words.join("|"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::tests::load;

    #[test]
    fn a_word_is_accepted_in_the_same_letter_cases_as_by_the_loader() {
        let stand_in = &schema()["allOf"][0]["then"]["properties"]["standIns"]["else"];
        let pattern = stand_in["properties"]["behaves"]["anyOf"][1]["pattern"]
            .as_str()
            .unwrap();
        let pattern = regex::Regex::new(pattern).unwrap();
        for (word, is_valid) in [
            ("hangsInInit", true),
            ("HangsInInit", true),
            ("FAILS", true),
            ("hangs", false),
        ] {
            let scenario = format!(
                "cluster: {{nodes: {{name: a}}}}\nstandIns: {{image: x, behaves: {word}}}\n\
                 steps: {{expect: {{allocates: {{}}}}}}"
            );
            assert_eq!(load(&scenario).is_ok(), is_valid, "{word}");
            assert_eq!(pattern.is_match(word), is_valid, "{word}");
        }
    }

    #[test]
    fn each_check_has_the_keys_that_the_loader_accepts() {
        let checks = &schema()["definitions"]["check"]["properties"];
        for kind in CheckKind::VARIANTS
            .iter()
            .filter(|kind| **kind != CheckKind::Match)
        {
            let check = kind.keyword();
            let scenario = format!(
                "cluster: {{nodes: {{name: a}}}}\nsteps: {{expect: {{{check}: {{xyz: 1}}}}}}"
            );
            let problems = format!("{:?}", load(&scenario).err().unwrap());
            let (_, listed) = problems
                .split_once("in this check; expected one of: ")
                .unwrap();
            let listed = listed.split(['"', '\\']).next().unwrap();
            let mut in_loader: Vec<&str> = listed.split(", ").chain(["when"]).collect();
            in_loader.sort_unstable();
            let in_schema: Vec<&String> = checks[check]["properties"]
                .as_object()
                .unwrap()
                .keys()
                .collect();
            assert_eq!(in_schema, in_loader, "{check}");
        }
    }
}
