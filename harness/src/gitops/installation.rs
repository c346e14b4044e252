//! Turns the selected units into the parts that the runner installs, in their tool's order.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::objects::{Object, Role, is_kind, name_of, namespace_of};
use super::selection::Share;
use super::unit::{Source, Unit};
use super::{Resolver, Result, argo, flux, refuse};
use crate::k8s::manifest::Manifest;
use crate::load;
use crate::model::plan::{Action, Installation, Part, SyncPlan, SyncSource};
use crate::util::error::CommandError;
use crate::util::text::abbreviated_list;
use crate::util::yaml::{Problem, YamlNode};

const ARGO_NAMESPACE: &str = "argocd";

impl Resolver<'_> {
    pub(super) async fn build_installation(&mut self) -> Result<Installation> {
        let unmatched = self.find_unmatched()?;
        let shares = self.select();
        for index in (0..shares.len()).filter(|index| shares[*index] == Share::All) {
            let unit = &self.units[index];
            if unit.role() == Role::HelmRelease && unit.errors.is_empty() {
                let outcome = self.read_release(index).await;
                self.conclude(index, outcome);
            }
        }
        let used_namespaces = self.used_namespaces(&shares);

        let mut errors = Vec::new();
        let mut actions = Vec::new();
        for (index, share) in shares.iter().enumerate() {
            if *share != Share::Namespaces {
                errors.append(&mut self.units[index].errors);
            }
            let own = self.read_actions(index, *share, &used_namespaces);
            actions.push(own.unwrap_or_else(|error| {
                errors.push(error);
                Vec::new()
            }));
        }
        refuse_all(errors)?;
        self.refuse_several_clusters(&shares, &actions)?;

        let mut assumptions = Vec::from_iter(self.describe_left_out(&shares));
        let is_partial = shares.iter().any(|share| *share != Share::All) || !assumptions.is_empty();
        let mut parts = Vec::new();
        for index in self.install_order(&shares)? {
            let actions = mem::take(&mut actions[index]);
            if shares[index] != Share::Namespaces {
                assumptions.extend(self.assumptions_about(index)?);
            }
            if !actions.is_empty() {
                parts.push(self.to_part(index, actions));
            }
        }
        if parts.is_empty() && !self.plan.shares_only {
            return self.refuse_empty_entry();
        }
        assumptions.extend(self.describe_git_sources(&shares));
        assumptions.extend(self.describe_unused_charts());

        let mut namespaces = self.tool_namespaces();
        for namespace in namespaces.intersection(&used_namespaces) {
            assumptions.push(format!(
                "the namespace {namespace} exists, as its GitOps tool runs there"
            ));
        }
        // As with `apply`, the step's own namespace is created for objects. Helm does that itself.
        let has_objects = parts
            .first()
            .is_some_and(|part| part.name == self.units[0].name);
        namespaces.extend(self.plan.namespace.clone().filter(|_| has_objects));
        Ok(Installation {
            parts,
            is_reconciled: self.units.iter().any(|unit| unit.role().is_unit()),
            is_partial,
            unmatched,
            namespaces,
            assumptions,
            secrets: self.secrets.clone(),
        })
    }

    /// Returns the namespaces that the selected units install into.
    fn used_namespaces(&self, shares: &[Share]) -> BTreeSet<String> {
        let mut namespaces = BTreeSet::new();
        for (index, unit) in self
            .units
            .iter()
            .enumerate()
            .filter(|(index, _)| shares[*index] == Share::All)
        {
            let mut plain = unit
                .objects()
                .filter(|object| Role::of(&object.node) == Role::Plain)
                .peekable();
            let is_parent = self.units.iter().any(|own| own.parent == Some(index));
            if plain.peek().is_some() || !is_parent {
                namespaces.extend(unit.namespace.clone());
            }
            namespaces
                .extend(plain.filter_map(|object| namespace_of(&object.node).map(String::from)));
        }
        namespaces
    }

    fn tool_namespaces(&self) -> BTreeSet<String> {
        let mut namespaces = BTreeSet::new();
        for unit in &self.units {
            match unit.role() {
                Role::Kustomization | Role::HelmRelease => {
                    namespaces.insert(flux::NAMESPACE.into())
                }
                role if role.is_argo() => {
                    namespaces.insert(namespace_of(&unit.object).unwrap_or(ARGO_NAMESPACE).into())
                }
                _ => false,
            };
        }
        namespaces
    }

    fn read_actions(
        &mut self,
        index: usize,
        share: Share,
        used_namespaces: &BTreeSet<String>,
    ) -> Result<Vec<Action>> {
        let unit = &mut self.units[index];
        if !unit.actions.is_empty() {
            return Ok(if share == Share::All {
                mem::take(&mut unit.actions)
            } else {
                Vec::new()
            });
        }
        let unit = &self.units[index];
        let is_installed = |object: &&Object| {
            let node = &object.node;
            let is_used = |namespace: &str| used_namespaces.contains(namespace);
            match share {
                Share::All => true,
                _ if is_kind(node, "Namespace") => is_used(name_of(node)),
                Share::BesideRelease => namespace_of(node).is_none_or(is_used),
                Share::Namespaces => false,
            }
        };

        let created_namespace = unit.created_namespace.clone().filter(|_| {
            share == Share::All
                || unit
                    .namespace
                    .as_ref()
                    .is_some_and(|own| used_namespaces.contains(own))
        });
        let mut sources = Vec::new();
        for source in &unit.sources {
            match source {
                Source::Objects(objects) => sources.push(SyncSource::Objects(to_manifests(
                    objects.iter().filter(is_installed),
                )?)),
                Source::Chart(chart) if share == Share::All => {
                    sources.push(SyncSource::clone(chart))
                }
                Source::Chart(_) | Source::Known(_) => {}
            }
        }
        sources
            .retain(|source| !matches!(source, SyncSource::Objects(objects) if objects.is_empty()));
        if sources.is_empty() && created_namespace.is_none() {
            return Ok(Vec::new());
        }
        Ok(vec![Action::Sync(SyncPlan {
            sources,
            namespace: unit
                .namespace
                .clone()
                .filter(|_| share != Share::Namespaces),
            needs_namespace: unit.role().is_unit(),
            created_namespace,
            is_client_side: argo::is_client_side(unit),
            is_forced: unit.object.is_true_at("spec.force") || argo::is_forced(unit),
            has_waves: unit.role().is_argo(),
            kept_because: why_not_pruned(unit),
        })])
    }

    fn to_part(&self, index: usize, actions: Vec<Action>) -> Part {
        let unit = &self.units[index];
        let flux_parent = unit
            .parent
            .map(|parent| &self.units[parent])
            .filter(|own| own.role() == Role::Kustomization);
        // A HelmRelease does not exist until the objects beside it have been applied.
        let parent = unit
            .parent
            .filter(|_| !unit.role().is_argo() && unit.role().is_unit());
        let needs = unit.needs.iter().map(|(name, _)| name.clone());
        Part {
            name: unit.name.clone(),
            location: if index == 0 {
                unit.name.clone()
            } else {
                unit.object.span.location()
            },
            needs: needs
                .chain(parent.map(|parent| self.units[parent].name.clone()))
                .collect(),
            own_namespace: flux_parent.and(flux::unchecked_namespace(unit)),
            is_suspended: self.find_suspension(index, 0).is_some(),
            kept_because: flux_parent.and_then(why_not_pruned),
            actions,
        }
    }

    fn find_unit(&self, name: &str) -> Option<usize> {
        self.units.iter().position(|unit| unit.name == name)
    }

    /// Returns the suspended unit that keeps this one from being installed, which may be itself.
    fn find_suspension(&self, index: usize, depth: usize) -> Option<&Unit> {
        let unit = &self.units[index];
        if unit.object.is_true_at("spec.suspend") {
            return Some(unit);
        }
        let needs = unit
            .needs
            .iter()
            .filter_map(|(name, _)| self.find_unit(name));
        let mut awaited = unit.parent.into_iter().chain(needs).filter(|_| depth < 8);
        awaited.find_map(|other| self.find_suspension(other, depth + 1))
    }

    fn assumptions_about(&self, index: usize) -> Result<Vec<String>> {
        let unit = &self.units[index];
        let mut assumptions = unit.assumptions.clone();
        for (name, mention) in unit
            .needs
            .iter()
            .filter(|(name, _)| self.find_unit(name).is_none())
        {
            if self.is_strict {
                return refuse(
                    mention,
                    format!(
                        "the path has no {name}, so {} would wait for ever",
                        unit.name
                    ),
                );
            }
            assumptions.push(format!(
                "{name} is Ready; {} depends on it, and the path lacks it",
                unit.name
            ));
        }
        if let Some(suspended) = self.find_suspension(index, 0) {
            assumptions.push(format!(
                "{} stays suspended, so nothing that it holds or that needs it is installed",
                suspended.name
            ));
        }
        Ok(assumptions)
    }

    fn describe_git_sources(&self, shares: &[Share]) -> Option<String> {
        let selected = self
            .units
            .iter()
            .zip(shares)
            .filter(|(_, share)| **share != Share::Namespaces);
        let name = |url: &String| {
            super::charts::last_segment(url)
                .trim_end_matches(".git")
                .to_lowercase()
        };
        let names: BTreeSet<String> = selected
            .flat_map(|(unit, _)| &unit.git_urls)
            .filter(|url| !url.contains("{{"))
            .map(name)
            .collect();
        (names.len() > 1).then(|| {
            format!(
                "{} has the files of each of these Git repositories: {}",
                self.root.display(),
                abbreviated_list(names)
            )
        })
    }

    fn refuse_several_clusters(&self, shares: &[Share], actions: &[Vec<Action>]) -> Result<()> {
        let installed = (1..shares.len())
            .filter(|index| shares[*index] == Share::All && !actions[*index].is_empty());
        let is_parent = |index: &usize| self.units.iter().any(|own| own.parent == Some(*index));
        let units: Vec<&Unit> = installed
            .filter(|index| !is_parent(index))
            .map(|index| &self.units[index])
            .collect();
        match units
            .iter()
            .find(|unit| unit.destination != units[0].destination)
        {
            Some(other) => refuse(
                &other.object,
                format!(
                    "{} and {} are for different clusters; choose one cluster's with --only or `only`",
                    units[0].name, other.name
                ),
            ),
            None => Ok(()),
        }
    }

    /// Returns every unit after its parent and after what it needs, and otherwise in the order of its waves and files.
    fn install_order(&self, shares: &[Share]) -> Result<Vec<usize>> {
        for index in (0..shares.len()).filter(|index| shares[*index] != Share::Namespaces) {
            self.refuse_circle(index)?;
        }
        let mut order = Vec::new();
        self.visit(0, &mut BTreeSet::new(), &mut order);
        Ok(order)
    }

    fn visit(&self, index: usize, visited: &mut BTreeSet<usize>, order: &mut Vec<usize>) {
        if !visited.insert(index) {
            return;
        }
        let unit = &self.units[index];
        for needed in unit
            .needs
            .iter()
            .filter_map(|(name, _)| self.find_unit(name))
        {
            let mut chain: Vec<usize> = self.ancestors(needed).collect();
            chain.reverse();
            for earlier in chain.into_iter().chain([needed]) {
                self.visit(earlier, visited, order);
            }
        }
        order.push(index);
        for child in (0..self.units.len()).filter(|own| self.units[*own].parent == Some(index)) {
            self.visit(child, visited, order);
        }
    }

    fn refuse_circle(&self, start: usize) -> Result<()> {
        let mut reached = BTreeSet::new();
        let mut unvisited = vec![start];
        while let Some(index) = unvisited.pop() {
            for (name, mention) in &self.units[index].needs {
                match self.find_unit(name) {
                    Some(needed) if needed == start => {
                        return refuse(
                            mention,
                            format!(
                                "{name} depends on itself, through {}",
                                self.units[index].name
                            ),
                        );
                    }
                    Some(needed) if reached.insert(needed) => unvisited.push(needed),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn why_not_pruned(unit: &Unit) -> Option<String> {
    match unit.role() {
        Role::Application => argo::why_not_pruned(unit),
        Role::Kustomization => flux::why_not_pruned(unit),
        _ => None,
    }
}

/// Bad input comes before a tool that broke, because only the user can mend it.
fn refuse_all(errors: Vec<CommandError>) -> Result<()> {
    let mut problems = Vec::new();
    let mut broken = None;
    for error in errors {
        match error {
            CommandError::BadInput(more) => problems.extend(more),
            CommandError::Broken(error) => broken = broken.or(Some(error)),
        }
    }
    match broken {
        _ if !problems.is_empty() => Err(Problem::without_repeats(problems).into()),
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}

fn to_manifests<'a>(objects: impl Iterator<Item = &'a Object>) -> Result<Vec<Arc<Manifest>>> {
    let mut manifests = Vec::new();
    let mut errors = Vec::new();
    for Object { node, problem } in objects {
        let outcome = match (Role::of(node), problem) {
            (Role::Tool, _) => continue,
            (Role::Unsupported, _) => refuse(
                node,
                format!(
                    "the kind {} is not supported",
                    node.text_at("kind").unwrap_or_default()
                ),
            ),
            (_, Some(problem)) => Err(problem.clone().into()),
            (_, None) => without_encryption(node).and_then(|node| Ok(load::to_manifests(&node)?)),
        };
        match outcome {
            Ok(more) => manifests.extend(more),
            Err(error) => errors.push(error),
        }
    }
    refuse_all(errors).map(|()| manifests)
}

/// SOPS leaves a Secret's keys readable, and pods need no more than that to start.
fn without_encryption(object: &YamlNode) -> Result<YamlNode> {
    if object.get("sops").is_none() {
        return Ok(object.clone());
    }
    if !is_kind(object, "Secret") {
        return refuse(
            object,
            "this object is encrypted, and Landfall decrypts nothing",
        );
    }
    let mut json = object
        .without(&["sops", "data", "stringData", "type"])
        .to_json()?;
    for field in ["data", "stringData"] {
        for (key, _) in object.get(field).map_or(&[][..], YamlNode::entries) {
            json["data"][key.text().unwrap_or_default()] = "".into();
        }
    }
    Ok(YamlNode::from_json(json, &object.span))
}
