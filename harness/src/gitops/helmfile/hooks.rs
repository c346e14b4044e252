//! The hooks that helmfile runs around an install. They become scripts, with the case's cluster.

use super::State;
use crate::gitops::recognition::is_aicr_bundle;
use crate::gitops::{Resolver, Result, refuse};
use crate::model::plan::Action;
use crate::util::text::{joined, shell_quote};
use crate::util::yaml::YamlNode;

/// The events before an install, and those after it. helmfile has run the others while it printed.
const EVENTS: [&[&str]; 2] = [&["preapply", "presync"], &["postsync"]];

impl Resolver<'_> {
    /// Returns the actions before and after an install. `owner` is a release or a state.
    pub(super) fn read_hooks(
        &mut self,
        state: &State,
        owner: &YamlNode,
    ) -> Result<[Vec<Action>; 2]> {
        let mut actions = [Vec::new(), Vec::new()];
        for (events, actions) in EVENTS.iter().zip(&mut actions) {
            for hook in owner.items_at("hooks") {
                let mut own_events = hook.items_at("events").iter().filter_map(YamlNode::text);
                if !own_events.any(|event| events.contains(&event)) {
                    continue;
                }
                // A bundle's hooks upgrade CRDs, which a first install gets from Helm anyway.
                if !self.plan.allows_exec && (self.plan.is_bundle || is_aicr_bundle(&self.root)) {
                    let place = hook.span.location();
                    self.assumptions.push(format!("the bundle's hook at {place} makes no difference; --allow-exec would run it"));
                    continue;
                }
                if !self.plan.allows_exec {
                    return refuse(
                        hook,
                        "this hook is a command of the repository; pass --allow-exec if you trust it",
                    );
                }
                actions.push(Action::Run {
                    script: to_script(hook, owner)?,
                    folder: state.folder.clone(),
                });
            }
        }
        Ok(actions)
    }

    /// Puts a state's own hooks around its releases, which are the units from `first` on.
    pub(super) fn add_state_hooks(&mut self, state: &State, first: usize) -> Result<()> {
        if first == self.units.len() {
            return Ok(());
        }
        let [before, after] = self.read_hooks(state, &state.document)?;
        self.units[first].actions.splice(..0, before);
        if let Some(last) = self.units.last_mut() {
            last.actions.extend(after);
        }
        Ok(())
    }
}

fn to_script(hook: &YamlNode, owner: &YamlNode) -> Result<String> {
    let words: Vec<&str> = match (
        hook.text_at("kubectlApply.filename"),
        hook.text_at("kubectlApply.kustomize"),
    ) {
        (Some(file), _) => vec!["kubectl", "apply", "-f", file],
        (None, Some(folder)) => vec!["kubectl", "apply", "-k", folder],
        (None, None) => hook
            .items_at("command")
            .iter()
            .chain(hook.items_at("args"))
            .filter_map(YamlNode::text)
            .collect(),
    };
    let mut filled = Vec::new();
    for word in words {
        let mut word = word.to_owned();
        for (field, key) in [("Name", "name"), ("Namespace", "namespace")] {
            for action in [
                format!("{{{{ .Release.{field} }}}}"),
                format!("{{{{.Release.{field}}}}}"),
            ] {
                word = word.replace(&action, owner.text_at(key).unwrap_or_default());
            }
        }
        if word.contains("{{") {
            return refuse(
                hook,
                "a hook's template may only name .Release.Name and .Release.Namespace",
            );
        }
        filled.push(shell_quote(&word));
    }
    Ok(joined(filled, " "))
}
