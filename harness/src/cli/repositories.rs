//! Reads the GitOps repositories of some cases before they run, so that bad input starts no cluster.

use std::cell::RefCell;

use super::arguments::Machine;
use crate::gitops::{self, Files};
use crate::model::plan::{Action, Case};
use crate::report::terminal::Terminal;
use crate::util::error::CommandError;

/// The result has to be kept for as long as the cases run.
pub async fn resolve(cases: &mut [Case], machine: &Machine) -> Result<Option<Files>, CommandError> {
    let terminal = RefCell::new(Terminal::default());
    let on_progress = |progress: crate::cluster::tools::Progress| {
        terminal.borrow_mut().show_download(&progress.into())
    };
    gitops::resolve_cases(cases, &machine.tools(), &on_progress).await
}

/// Like [`resolve`], for generated cases. Their repositories share one `--only`, so each of its
/// globs has to match in just one of them. A tool that breaks leaves nothing to run.
pub async fn resolve_together(
    cases: &mut [Case],
    machine: &Machine,
) -> Result<Option<Files>, CommandError> {
    for case in cases.iter_mut() {
        let mut plans: Vec<_> = case.repositories_mut().collect();
        let is_shared = plans.len() > 1;
        plans
            .iter_mut()
            .for_each(|plan| plan.shares_only = is_shared);
    }
    let files = resolve(cases, machine).await?;

    let mut installations = Vec::new();
    for step in cases.iter().take(1).flat_map(|case| &case.steps) {
        if let Action::GitOps(plan) = &step.action {
            installations.extend(plan.resolved.clone().transpose()?);
        }
    }
    for (pattern, problem) in installations
        .iter()
        .take(1)
        .flat_map(|first| &first.unmatched)
    {
        if installations
            .iter()
            .all(|own| own.unmatched.contains_key(pattern))
        {
            return Err(problem.clone().into());
        }
    }
    Ok(files)
}
