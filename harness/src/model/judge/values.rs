//! `valuesConsumed`.

use super::Finding;
use crate::model::observation::{DroppedValue, Observation, PrunedField};
use crate::model::plan::Reason;
use crate::util::text::{abbreviated_list, matches_glob};

pub fn consumed(observation: &Observation, except: &[String]) -> Vec<Finding> {
    let is_excepted = |path: &str| {
        except.iter().any(|start| {
            ["", ".*", "[*"].iter().any(|rest| {
                matches_glob(
                    &format!("{}{rest}", start.replace("\\.", ".")),
                    &path.replace("\\.", "."),
                )
            })
        })
    };
    let dropped = observation.dropped_values.iter().filter_map(|value| {
        let leaves: Vec<&String> = value
            .leaves
            .iter()
            .filter(|leaf| !is_excepted(leaf))
            .collect();
        (!leaves.is_empty()).then(|| dropped(value, &leaves))
    });
    dropped
        .chain(
            observation
                .pruned_fields
                .iter()
                .filter(|pruned| !is_excepted(&pruned.field))
                .map(pruned),
        )
        .collect()
}

fn dropped(value: &DroppedValue, leaves: &[&String]) -> Finding {
    let DroppedValue {
        release,
        place,
        path,
        ..
    } = value;
    let name = match leaves {
        [only] => (*only).clone(),
        _ if leaves.len() < value.leaves.len() => abbreviated_list(leaves),
        _ => path.clone(),
    };
    let finding = |cause: String| {
        Finding::new(
            Reason::DroppedValue,
            format!("{name}, given at {place}: {cause}"),
        )
    };
    match (&value.switch, &value.similar) {
        (Some(switch), _) => finding(format!(
            "unused only because its feature is off: {switch} is false"
        ))
        .with_fix(format!("Turn {switch} on, or remove the value.")),
        (None, Some(similar)) => finding(format!("the chart of release {release} never reads it"))
            .with_fix(format!("Did you mean {similar}?")),
        (None, None) => finding(format!("the chart of release {release} never reads it"))
            .with_fix("Remove it, or find the value that the chart has for this."),
    }
}

fn pruned(pruned: &PrunedField) -> Finding {
    let cause = format!(
        "the API server has no field {} in {}, and dropped it ({})",
        pruned.field, pruned.object, pruned.origin
    );
    Finding {
        workload: pruned.workload.clone(),
        ..Finding::new(Reason::PrunedField, cause)
    }
}
