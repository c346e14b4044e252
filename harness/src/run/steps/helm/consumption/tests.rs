//! Traces the values of charts whose templates are Rust functions.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::guards::string_switches_near;
use super::leaf::plain_text;
use super::{Chart, Render, Unread, unread_values};
use crate::model::observation::Flip;
use crate::model::observation::builder::yaml;
use crate::util::error::Result;
use crate::util::json::{Key, helm_path, is_truthy, merge};

/// Makes an object from the values and the number of earlier renders. `None` refuses the values.
type Template = fn(&Value, usize) -> Option<Value>;

struct FakeChart {
    defaults: Value,
    template: Template,
    given: Value,
    render_count: Cell<usize>,
}

impl FakeChart {
    fn merge_over_defaults(&self, values: &Value) -> Value {
        let mut merged = self.defaults.clone();
        merge(&mut merged, values);
        merged
    }
}

impl Chart for FakeChart {
    async fn render(&self, values: &Value) -> Result<Render> {
        let earlier_renders = self.render_count.get();
        self.render_count.set(earlier_renders + 1);

        let object = (self.template)(&self.merge_over_defaults(values), earlier_renders);
        Ok(match object {
            Some(object) => Render::Manifests(format!("---\n# Source: t.yaml\n{object}\n")),
            None => Render::Refused(String::new()),
        })
    }

    async fn computed_values(&self) -> Result<Value> {
        Ok(self.merge_over_defaults(&self.given))
    }

    fn defaults(&self) -> &Value {
        &self.defaults
    }

    fn templates(&self) -> String {
        r#"{{ if eq .Values.mode "kata" }}"#.into()
    }
}

struct Trace {
    /// The path of each unread value, followed by `<switch` for each switch that keeps it unread.
    unread: Vec<String>,
    render_count: usize,
}

async fn trace(defaults: &str, given: Value, template: Template) -> Trace {
    let chart = FakeChart {
        defaults: yaml(defaults),
        template,
        given,
        render_count: Cell::new(0),
    };
    let unread = unread_values(&chart, &chart.given).await.unwrap();
    Trace {
        unread: unread.iter().map(describe).collect(),
        render_count: chart.render_count.get(),
    }
}

fn describe(unread: &Unread) -> String {
    let path = helm_path(&unread.path);
    let switches = unread.switches.iter();
    switches.fold(path, |text, switch| {
        format!("{text}<{}", helm_path(&switch.path))
    })
}

fn print_all_values(values: &Value, _earlier_renders: usize) -> Option<Value> {
    Some(values.clone())
}

#[tokio::test]
async fn many_values_that_are_all_read_take_a_few_renders() {
    let texts: Value = (0..200)
        .map(|index| {
            let text_and_number = json!([format!("v{index}"), index + 1]);
            (format!("text{index}"), text_and_number)
        })
        .collect();
    let traced = trace("{}", texts, print_all_values).await;
    assert_eq!(traced.unread, Vec::<String>::new());
    assert_eq!(traced.render_count, 2);

    let switches: Value = (0..60)
        .map(|index| (format!("part{index}"), json!({"enabled": index % 2 == 0})))
        .collect();
    let traced = trace("{}", switches, print_all_values).await;
    assert_eq!(traced.unread, Vec::<String>::new());
    assert_eq!(traced.render_count, 11);
}

#[tokio::test]
async fn the_switches_that_keep_a_value_unread_are_named() {
    let defaults = "{waiver: false, size: 1, legacy: 1, gpus: {used: true}, a: false, b: false, c: false, new: true}";
    let template: Template = |values, _| {
        if values["gpus"]["used"] == true && values["waiver"] != true {
            return None;
        }
        let is_on = |name: &str| values[name] == true;
        Some(json!({
            "gpus": values["gpus"],
            "size": (is_on("a") && is_on("c")).then_some(&values["size"]),
            "legacy": (!is_on("new")).then_some(&values["legacy"]),
        }))
    };
    let given = json!({"waiver": true, "size": 2, "legacy": 2, "gpus": {"used": false}});

    let traced = trace(defaults, given, template).await;
    assert_eq!(
        traced.unread,
        ["legacy<new", "size<a<c", "waiver<gpus.used"]
    );
}

#[test]
fn a_string_on_which_a_template_bases_a_choice_is_a_switch() {
    let values = json!({"size": 1, "mode": "whole", "existing": "", "printed": "x"});
    let templates = r#"{{ if eq .Values.mode "mig" }}{{ .Values.printed }}{{ end }}
                       {{- with .Values.existing }}{{ end }}"#;
    let switches = string_switches_near(&values, &[Key::Field("size".into())], templates);
    let found: BTreeSet<_> = switches
        .into_iter()
        .map(|switch| (helm_path(&switch.path), switch.flip))
        .collect();
    let expected = [
        ("existing".to_owned(), Flip::Fill),
        ("mode".to_owned(), Flip::Clear),
        ("mode".to_owned(), Flip::SetTo("mig".into())),
    ];
    assert_eq!(found, expected.into());
}

#[tokio::test]
async fn one_dropped_switch_among_many_is_found() {
    let switches: Value = (0..20)
        .map(|index| (format!("part{index}"), json!({"enabled": true})))
        .collect();
    let all_but_one: Template = |values, _| {
        let mut parts = values.as_object()?.clone();
        parts.retain(|name, _| name != "part7");
        Some(Value::Object(parts))
    };

    let traced = trace("{}", switches, all_but_one).await;
    assert_eq!(traced.unread, ["part7"]);
}

#[tokio::test]
async fn random_text_and_the_clock_do_not_make_a_value_look_read() {
    let given = yaml("{read: true, unread: true, lost: a}");

    let random_line: Template = |values, earlier_renders| {
        let config = format!("id={earlier_renders}\nread={}", values["read"]);
        Some(json!({"config": config}))
    };
    let traced = trace("{}", given.clone(), random_line).await;
    assert_eq!(traced.unread, ["lost", "unread"]);

    let random_key: Template = |values, earlier_renders| {
        Some(json!({
            "labels": {format!("id{earlier_renders}"): "x"},
            "read": values["read"],
        }))
    };
    let traced = trace("{}", given.clone(), random_key).await;
    assert_eq!(traced.unread, ["lost", "unread"]);

    let clock: Template = |values, earlier_renders| {
        Some(json!({"minute": earlier_renders >= 3, "read": values["read"]}))
    };
    let traced = trace("{}", given, clock).await;
    assert_eq!(traced.unread, ["lost", "unread"]);
}

#[tokio::test]
async fn a_value_is_read_if_it_is_only_tested_compared_checked_or_transformed() {
    let given =
        yaml("{tested: a, mode: kubevirt, checked: a, shouted: a, empty: [], zero: 0, same: a}");
    let template: Template = |values, _| {
        if values["checked"] != "a" {
            return None;
        }
        Some(json!([
            is_truthy(&values["tested"]),
            values["mode"] == "kata",
            plain_text(&values["shouted"]).to_uppercase(),
            values["empty"],
            values["zero"],
            values["same"]
        ]))
    };

    let traced = trace("same: a", given, template).await;
    assert_eq!(traced.unread, Vec::<String>::new());
}

#[tokio::test]
async fn a_value_whose_feature_is_off_is_distinguished_from_one_that_is_never_read() {
    let defaults = "{monitoring: false, other: false, exporter: {port: 1}}";
    let given = yaml("exporter: {port: 9500, affinity: {a: x, b: y}}");
    let template: Template = |values, _| {
        let port = (values["monitoring"] == true).then_some(&values["exporter"]["port"]);
        Some(json!({"port": port}))
    };

    let traced = trace(defaults, given, template).await;
    assert_eq!(
        traced.unread,
        ["exporter.affinity", "exporter.port<monitoring"]
    );
}

#[tokio::test]
async fn a_short_hash_of_all_values_hides_nothing_and_a_repeated_line_loses_nothing() {
    let given = yaml("{a: true, b: true, lost: x}");
    let template: Template = |values, _| {
        let hash = values.to_string().bytes().fold(0_u32, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        let config = format!("on: {}\non: {}", values["a"], values["b"]);
        Some(json!({"label": hash, "config": config}))
    };

    let traced = trace("{}", given, template).await;
    assert_eq!(traced.unread, ["lost"]);
}
