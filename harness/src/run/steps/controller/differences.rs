//! Tells the user what a program does not get of the container in whose place it runs.

use super::launch;
use crate::k8s::kubelet::container::PodContainer;
use crate::model::plan::{ArgumentUse, ControllerPlan, Program, ReplacedContainer};
use crate::run::record::Record;

/// Adds the warnings and assumptions about the program of the workload `id`.
pub fn record(record: &mut Record, id: &str, plan: &ControllerPlan, container: &PodContainer) {
    let variables = container.variables().unwrap_or_default();
    let command = container.words("command", &variables);
    if matches!(plan.program, Program::Command(_)) && launch::flags_in(&command).is_none() {
        record.warn(format!(
            "the controller {id} takes the place of its container's whole command, `{}`; give it any \
             arguments from there in `args`",
            command.join(" ")
        ));
    }
    let arguments = container.words("args", &variables);
    let is_unused = |own: &ReplacedContainer| own.arguments == ArgumentUse::Unused;
    if !arguments.is_empty() && plan.replaces.as_ref().is_some_and(is_unused) {
        record.warn(format!(
            "the controller {id} does not get its container's arguments, `{}`; write \"$@\" where its \
             command should have them",
            arguments.join(" ")
        ));
    }
    for volume in container.volumes(&variables).unwrap_or_default() {
        if volume.is_storage() {
            let (kind, name) = (volume.kind, volume.name);
            record.assume(format!(
                "the {kind} volume {name} of {id} is an empty folder"
            ));
        }
    }
}
