//! Decides which units `only` installs.

use std::collections::{BTreeMap, BTreeSet};

use super::objects::Role;
use super::{Resolver, Result};
use crate::util::error::CommandError;
use crate::util::text::{abbreviated_list, matches_glob, nearest};
use crate::util::yaml::Problem;

const MAX_QUOTED_ERRORS: usize = 5;

/// How much of a unit is installed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Share {
    All,
    /// It declares a selected HelmRelease, so its objects for that release's namespace are installed.
    BesideRelease,
    /// Only its Namespaces that the selected units use.
    Namespaces,
}

impl Resolver<'_> {
    /// Returns the share of each unit. One that `only` names brings all below it, unless `only`
    /// names one of those too.
    pub(super) fn select(&self) -> Vec<Share> {
        let units = &self.units;
        if self.plan.only.is_empty() {
            return vec![Share::All; units.len()];
        }

        let is_named: Vec<bool> = units
            .iter()
            .map(|unit| unit.names.iter().any(|name| self.is_named(name)))
            .collect();
        let mut has_named_below = vec![false; units.len()];
        for index in (0..units.len()).filter(|index| is_named[*index]) {
            for ancestor in self.ancestors(index) {
                has_named_below[ancestor] = true;
            }
        }

        let brings_all = |index: usize| is_named[index] && !has_named_below[index] && index != 0;
        let share = |index: usize| {
            if is_named[index] || self.ancestors(index).any(brings_all) {
                Share::All
            } else {
                Share::Namespaces
            }
        };
        let mut shares: Vec<Share> = (0..units.len()).map(share).collect();
        for (index, unit) in units.iter().enumerate() {
            if let Some(parent) = unit.parent
                && unit.role() == Role::HelmRelease
                && shares[index] == Share::All
                && shares[parent] != Share::All
            {
                shares[parent] = Share::BesideRelease;
            }
        }
        shares
    }

    pub(super) fn ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.units[index].parent, |own| self.units[*own].parent)
            .take(self.units.len())
    }

    /// Returns the globs that match nothing, or refuses them if no other step could have a match.
    pub(super) fn find_unmatched(&self) -> Result<BTreeMap<String, Problem>> {
        let names: BTreeSet<&str> = self
            .units
            .iter()
            .flat_map(|unit| unit.names.iter().chain(&unit.left_out))
            .map(String::as_str)
            .collect();
        let explain = |pattern: &String| {
            let hint = match nearest(pattern, names.iter().copied()) {
                Some(name) => format!("did you mean {name}?"),
                None if names.is_empty() => "the path has none".into(),
                None => format!("there are {}", abbreviated_list(&names)),
            };
            let message = format!(
                "`only` has {pattern}, which names no release, Application or Kustomization; {hint}"
            );
            (pattern.clone(), Problem::new(message))
        };
        let patterns = self
            .plan
            .only
            .iter()
            .filter(|pattern| !names.iter().any(|name| matches_glob(pattern, name)));
        let unmatched: BTreeMap<String, Problem> = patterns.map(explain).collect();

        // What could not be read may hold what was meant.
        let errors: Vec<&CommandError> = self
            .units
            .iter()
            .flat_map(|unit| &unit.errors)
            .take(MAX_QUOTED_ERRORS)
            .collect();
        if unmatched.is_empty() || (self.plan.shares_only && errors.is_empty()) {
            return Ok(unmatched);
        }
        let mut problems: Vec<Problem> = unmatched.into_values().collect();
        for error in errors {
            match error {
                CommandError::BadInput(more) => problems.extend(more.iter().cloned()),
                CommandError::Broken(error) => problems.push(Problem::new(&error.message)),
            }
        }
        Err(problems.into())
    }

    /// Says what `only` has left out, if anything.
    pub(super) fn describe_left_out(&self, shares: &[Share]) -> Option<String> {
        let mut names = BTreeSet::new();
        for (index, unit) in self.units.iter().enumerate() {
            let is_parent = self.units.iter().any(|own| own.parent == Some(index));
            if shares[index] == Share::Namespaces && !is_parent {
                names.extend(unit.names.first());
            }
            names.extend(
                unit.left_out
                    .iter()
                    .filter(|_| shares[index] != Share::Namespaces || index == 0),
            );
        }
        (!names.is_empty()).then(|| {
            format!(
                "what `only` leaves out makes no difference: {}",
                abbreviated_list(names)
            )
        })
    }
}
