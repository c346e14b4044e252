//! The tracing of values, on charts that are Rust functions.

use std::cell::Cell;

use super::*;
use crate::model::observation::builder::yaml;
use crate::util::json::helm_path;

struct Fake {
    defaults: Value,
    /// Gets the values and the number of the render; `None` refuses them.
    template: fn(&Value, usize) -> Option<Value>,
    given: Value,
    renders: Cell<usize>,
}

impl Fake {
    fn over_defaults(&self, values: &Value) -> Value {
        let mut all = self.defaults.clone();
        json::merge(&mut all, values);
        all
    }
}

impl Chart for Fake {
    async fn render(&self, values: &Value) -> Result<Render> {
        let object = (self.template)(
            &self.over_defaults(values),
            self.renders.replace(self.renders.get() + 1),
        );
        Ok(match object {
            Some(object) => Render::Manifests(format!("---\n# Source: t.yaml\n{object}\n")),
            None => Render::Refused(String::new()),
        })
    }

    async fn computed_values(&self) -> Result<Value> {
        Ok(self.over_defaults(&self.given))
    }

    fn defaults(&self) -> &Value {
        &self.defaults
    }

    fn templates(&self) -> String {
        r#"{{ if eq .Values.mode "kata" }}"#.into()
    }
}

/// Each unread value, with `<switch` if its feature is off, and the number of renders.
async fn trace(
    defaults: &str,
    given: Value,
    template: fn(&Value, usize) -> Option<Value>,
) -> (Vec<String>, usize) {
    let chart = Fake {
        defaults: yaml(defaults),
        template,
        given,
        renders: Cell::new(0),
    };
    let unread = unread_values(&chart, &chart.given).await.unwrap();
    let brief = |value: &Unread| {
        helm_path(&value.path)
            + &value
                .switch
                .as_ref()
                .map(|switch| format!("<{}", helm_path(switch)))
                .unwrap_or_default()
    };
    (unread.iter().map(brief).collect(), chart.renders.get())
}

#[tokio::test]
async fn many_values_that_are_all_read_take_a_few_renders() {
    let texts: Value = (0..200)
        .map(|index| {
            (
                format!("text{index}"),
                json!([format!("v{index}"), index + 1]),
            )
        })
        .collect();
    assert_eq!(
        trace("{}", texts, |values, _| Some(values.clone())).await,
        (vec![], 2)
    );
    let switches: Value = (0..60)
        .map(|index| (format!("part{index}"), json!({"enabled": index % 2 == 0})))
        .collect();
    assert_eq!(
        trace("{}", switches, |values, _| Some(values.clone())).await,
        (vec![], 11)
    );
}

#[tokio::test]
async fn one_dropped_switch_among_many_is_found() {
    let switches: Value = (0..20)
        .map(|index| (format!("part{index}"), json!({"enabled": true})))
        .collect();
    let all_but_one = |values: &Value, _| {
        Some(
            values
                .as_object()?
                .clone()
                .into_iter()
                .filter(|(name, _)| name != "part7")
                .collect(),
        )
    };
    assert_eq!(trace("{}", switches, all_but_one).await.0, ["part7"]);
}

#[tokio::test]
async fn random_text_and_the_clock_do_not_make_a_value_look_read() {
    let given = || yaml("{read: true, unread: true, lost: a}");
    let random = |values: &Value, render| {
        Some(json!({"config": format!("id={render}\nread={}", values["read"])}))
    };
    assert_eq!(trace("{}", given(), random).await.0, ["lost", "unread"]);
    let keys = |values: &Value, render| {
        Some(json!({"labels": {format!("id{render}"): "x"}, "read": values["read"]}))
    };
    assert_eq!(trace("{}", given(), keys).await.0, ["lost", "unread"]);
    let clock =
        |values: &Value, render| Some(json!({"minute": render >= 3, "read": values["read"]}));
    assert_eq!(trace("{}", given(), clock).await.0, ["lost", "unread"]);
}

#[tokio::test]
async fn a_value_is_read_if_it_is_only_tested_compared_checked_or_transformed() {
    let given =
        yaml("{tested: a, mode: kubevirt, checked: a, shouted: a, empty: [], zero: 0, same: a}");
    let template = |values: &Value, _| {
        let facts = json!([
            json::is_truthy(&values["tested"]),
            values["mode"] == "kata",
            plain(&values["shouted"]).to_uppercase(),
            values["empty"],
            values["zero"],
            values["same"]
        ]);
        (values["checked"] == "a").then_some(facts)
    };
    assert_eq!(trace("same: a", given, template).await.0, [""; 0]);
}

#[tokio::test]
async fn a_value_whose_feature_is_off_is_told_from_one_that_is_never_read() {
    let given = yaml("exporter: {port: 9500, affinity: {a: x, b: y}}");
    let template = |values: &Value, _| {
        Some(json!({"port": (values["monitoring"] == true).then_some(&values["exporter"]["port"])}))
    };
    assert_eq!(
        trace(
            "{monitoring: false, other: false, exporter: {port: 1}}",
            given,
            template
        )
        .await
        .0,
        ["exporter.affinity", "exporter.port<monitoring"]
    );
}

#[tokio::test]
async fn a_short_hash_of_all_values_hides_nothing_and_a_repeated_line_loses_nothing() {
    let template = |values: &Value, _| {
        let hash = values.to_string().bytes().fold(0_u32, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        Some(json!({"label": hash, "config": format!("on: {}\non: {}", values["a"], values["b"])}))
    };
    assert_eq!(
        trace("{}", yaml("{a: true, b: true, lost: x}"), template)
            .await
            .0,
        ["lost"]
    );
}
