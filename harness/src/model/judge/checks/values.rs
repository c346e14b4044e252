//! The `valuesConsumed` check, which reports Helm values that the chart never reads and manifest
//! fields that the API server pruned.

use crate::model::judge::{DecidingValue, Finding};
use crate::model::observation::{DroppedValue, Flip, Observation, PrunedField};
use crate::model::plan::Reason;
use crate::util::text::{abbreviated_list, matches_glob};

/// Reports every dropped value and pruned field whose path is not covered by `except`.
pub fn check_values_consumed(observation: &Observation, except: &[String]) -> Vec<Finding> {
    let mut findings = vec![];

    for value in &observation.dropped_values {
        let leaves: Vec<&str> = value
            .leaves
            .iter()
            .map(String::as_str)
            .filter(|leaf| !is_excepted(leaf, except))
            .collect();
        if !leaves.is_empty() {
            findings.push(explain_dropped_value(value, &leaves));
        }
    }

    for pruned in &observation.pruned_fields {
        if !is_excepted(&pruned.field, except) {
            findings.push(explain_pruned_field(pruned));
        }
    }
    findings
}

/// Whether one of the glob patterns matches the path, or a map or list that contains it.
fn is_excepted(path: &str, patterns: &[String]) -> bool {
    let path = unescape_dots(path);
    patterns.iter().any(|pattern| {
        let pattern = unescape_dots(pattern);
        ["", ".*", "[*"]
            .iter()
            .any(|suffix| matches_glob(&format!("{pattern}{suffix}"), &path))
    })
}

/// Helm's `--set` syntax writes a dot inside a key as `\.`. An exception may use either form.
fn unescape_dots(path: &str) -> String {
    path.replace("\\.", ".")
}

/// `leaves` holds the paths of those single values inside `value` that are not excepted.
fn explain_dropped_value(value: &DroppedValue, leaves: &[&str]) -> Finding {
    let name = if let [leaf] = leaves {
        (*leaf).to_owned()
    } else if leaves.len() < value.leaves.len() {
        abbreviated_list(leaves)
    } else {
        value.path.clone()
    };

    let release = &value.release;
    let (cause, fix) = if !value.switches.is_empty() {
        explain_switches(&value.switches)
    } else if let Some(similar) = &value.similar {
        (
            format!("the chart of release {release} never reads it"),
            format!("Did you mean {similar}?"),
        )
    } else if value.is_mentioned {
        (
            format!("a template names it, but no object of release {release} changes with it"),
            "Find what that template needs in order to use it.".into(),
        )
    } else {
        (
            format!("the chart of release {release} never reads it"),
            "Remove it, or find the value that the chart has for this.".into(),
        )
    };

    let message = format!("{name}, given at {}: {cause}", value.location);
    let value = DecidingValue {
        release: value.release_id.clone(),
        path: name,
        location: Some(value.location.clone()),
        values_location: None,
        cure: None,
    };
    Finding {
        value: Some(value.into()),
        ..Finding::new(Reason::DroppedValue, message).with_fix(fix)
    }
}

/// Returns the cause and the fix for a value that would be read if the switches were flipped.
fn explain_switches(switches: &[(String, Flip)]) -> (String, String) {
    let (settings, changes): (Vec<String>, Vec<String>) = switches
        .iter()
        .map(|(path, flip)| match flip {
            Flip::TurnOn => (format!("{path} is false"), format!("turn {path} on")),
            Flip::TurnOff => (format!("{path} is true"), format!("turn {path} off")),
            Flip::Clear => (format!("{path} is set"), format!("clear {path}")),
            Flip::Fill => (format!("{path} is empty"), format!("set {path}")),
            Flip::SetTo(text) => (
                format!("{path} is not {text}"),
                format!("set {path} to {text}"),
            ),
        })
        .unzip();

    let settings = settings.join(" and ");
    let cause = if switches.iter().all(|(_, flip)| *flip == Flip::TurnOn) {
        format!("unused only because its feature is off: {settings}")
    } else {
        format!("it makes no difference while {settings}")
    };
    (cause, format!("To use it, {}.", changes.join(" and ")))
}

fn explain_pruned_field(pruned: &PrunedField) -> Finding {
    let cause = format!(
        "the API server has no field {} in {}, and dropped it ({})",
        pruned.field, pruned.object, pruned.origin
    );
    Finding {
        workload: pruned.workload.clone(),
        ..Finding::new(Reason::PrunedField, cause)
    }
}
