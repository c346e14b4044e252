//! Tests that secrets disappear from texts and objects, and that everything else stays.

use serde_json::{Value, json};

use super::{REDACTED, Redactor, Secrets};
use crate::model::observation::builder::yaml;

const NODE: &str = "
    {apiVersion: v1, kind: Node, \
     metadata: {name: gpu-1, labels: {example.com/vendor: nvidia-h100}},
     spec: {taints: [{key: nvidia.com/gpu, value: present}]}}";

const POD: &str = "
    apiVersion: v1
    kind: Pod
    metadata: {name: p, labels: {vendor: nvidia, copy: hunter2, version: v1.2.3}, \
               annotations: {note: uses hunter2}}
    spec:
      automountServiceAccountToken: false
      containers:
        - image: nvcr.io/nvidia/driver:1
          args: [--key=env-token-1, --insecure=false]
          env: [{name: KEY, value: env-token-1}, {name: PIN, value: '12'}, \
                {name: VERSION, value: v1.2.3}]";

/// Builds a redactor that knows a Secret with these values, [`NODE`] and [`POD`].
fn build_redactor(secret_values: &[&str]) -> Redactor {
    let data: Value = secret_values
        .iter()
        .enumerate()
        .map(|(index, value)| (format!("key{index}"), *value))
        .collect();

    let mut secrets = Secrets::default();
    secrets.record_object(&json!({"kind": "Secret", "stringData": data}));
    secrets.record_object(&yaml(NODE));
    secrets.record_object(&yaml(POD));
    secrets.redactor()
}

#[test]
fn a_secret_that_is_a_common_word_leaves_names_alone() {
    let redactor = build_redactor(&["nvidia", "false", "admin", "present"]);

    let names = "nvidia.com/gpu=present, nvidia.com/mig, nvcr.io/nvidia/driver:1, \
                 nvidia-h100, administrator, false";
    assert_eq!(redactor.redact_text(names), names);
    assert_eq!(
        redactor.redact_text("user nvidia, https://u:admin@host"),
        "user [redacted], https://u:[redacted]@host"
    );
}

#[test]
fn a_secret_is_found_when_escaped_embedded_or_cut_short() {
    let long_secret = "0123456789abcdef".repeat(8);
    let redactor = build_redactor(&[
        "hunter2",
        "say \"é\"\nsecond line",
        &long_secret,
        "hunter2-and-more",
        "a&b<\"c",
        "correcthorsebattery",
    ]);
    let truncated = format!("{}…", &long_secret[..70]);

    let cases = [
        ("xhunter2x hunter2-and-more", "x[redacted]x [redacted]"),
        ("aHVudGVyMg==", "[redacted]"),
        (
            r#"a\u0026b\u003c\"c a\\u0026b\\u003c\\\"c a&b<\\\"c"#,
            "[redacted] [redacted] [redacted]",
        ),
        ("mysql -pcorrecthorsebattery", "mysql -p[redacted]"),
        (
            r#"{"a":"say \"é\"\nsecond line"}"#,
            r#"{"a":"[redacted]\n[redacted]"}"#,
        ),
        (truncated.as_str(), "[redacted]…"),
        (
            "policy: env-token-1 is forbidden",
            "policy: [redacted] is forbidden",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(redactor.redact_text(text), expected);
    }
}

#[test]
fn an_object_loses_its_secrets_and_nothing_else() {
    let mut pod = yaml(POD);
    build_redactor(&["nvidia", "false", "hunter2"]).redact_json(&mut pod);

    let expected = POD
        .replace("copy: hunter2", "copy: '[redacted]'")
        .replace("uses hunter2", "'uses [redacted]'")
        .replace("--key=env-token-1", "'--key=[redacted]'")
        .replace("value: env-token-1", "value: '[redacted]'")
        .replace("value: '12'", "value: '[redacted]'")
        .replace("value: v1.2.3", "value: '[redacted]'");
    assert_eq!(pod, yaml(&expected));
}

#[test]
fn an_unknown_value_is_removed_by_its_shape() {
    // Each case is a text, and the value to put in place of `SECRET` in it.
    let cases = [
        (r#"[{"name":"K","value":"SECRET"}],"x""#, r#"a\"b\\"#),
        (r#"[{\"name\":\"K\",\"value\":\"SECRET\"}]"#, r#"a\\\"b"#),
        ("{\n  \"name\": \"K\",\n  \"value\": \"SECRET\"\n}", "a, b"),
        (
            "@@ -1 +1 @@\n-     \"Value\": \"SECRET\",\n+     \"Value\": \"SECRET\",\n",
            "ab",
        ),
        (
            r#"core.EnvVar{Name:"K", Value:"SECRET", ValueFrom:nil}"#,
            "ab",
        ),
        ("-\u{a0}\t\tValue:     \"SECRET\",\n", "ab"),
        (
            "  \t\tValue: SECRET\t}, \"\"),\n  \t\tValueFrom: nil",
            "strings.Join({\n- \t\t\t\"a\",\n+ \t\t\t\"b\",\n",
        ),
        ("got &value.valueUnstructured{Value:SECRET}", "1234"),
        ("env:[map[name:K value:SECRET]] image:i", "a b"),
        ("env: [{name: K, value: SECRET}]", "ab"),
        (
            r#"patch: {"data":{"a":"SECRET","b":null,"c.key":"SECRET"},"x":"y"} to: Kind=Secret"#,
            r#"a\"}"#,
        ),
        (
            r#"{\"kind\":\"Secret\",\"stringData\":{\"pin\":SECRET}}"#,
            "1234",
        ),
        (
            "    - name: K\n      value: SECRET\n    image: i",
            "|\n        a\n\n        b",
        ),
    ];

    let redactor = Secrets::default().redactor();
    for (template, value) in cases {
        let text = template.replace("SECRET", value);
        let expected = template.replace("SECRET", REDACTED);
        assert_eq!(redactor.redact_text(&text), expected);
    }
}

#[test]
fn other_values_are_left_alone() {
    let text = concat!(
        r#"spec.replicas: Invalid value: "x": {"key":"a","value":"b"} "#,
        r#"{"name":"K","value":""} Value: 1000 {"data":{"a":"b"}}"#,
    );
    assert_eq!(Secrets::default().redactor().redact_text(text), text);
}
