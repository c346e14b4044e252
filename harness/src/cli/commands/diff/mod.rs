//! `landfall diff`: says what a change to the user's stack does to each cluster.

mod base;

use crate::cli::arguments::{Diff, DiffFormat};
use crate::cli::exit::CommandResult;
use crate::cli::generated::{self, Clusters, Generated, Stack};
use crate::cli::repositories;
use crate::model::plan::{Action, Case, DiffPlan};
use crate::report::shards::ShardId;
use crate::report::terminal::{Detail, print_stderr, print_stdout};
use crate::report::{diff, write_atomically};
use crate::util::error::CommandError;
use crate::util::yaml::Problem;
use base::Checkout;

pub async fn run(arguments: &Diff) -> CommandResult {
    let options = &arguments.options;
    generated::begin("diff", options)?;
    let (before, mut after, checkout) = sides(arguments).await?;
    let notes: Vec<String> = checkout
        .iter()
        .flat_map(|own| own.drop_deleted(&mut after))
        .collect();
    let clusters = Clusters::new(if after.paths.is_empty() {
        &before
    } else {
        &after
    })?;

    let prepare = async {
        let mut cases = combine(&before, &after, &clusters)?;
        let files = repositories::resolve_together(&mut cases, &options.machine).await?;
        Ok::<_, CommandError>((cases, files))
    };
    let (mut cases, _files) = prepare.await.map_err(|error| match &checkout {
        Some(checkout) => checkout.name_in(error),
        None => error,
    })?;
    for case in &mut cases {
        case.aliases.extend(checkout.iter().map(Checkout::alias));
        if let Some(plan) = &mut case.diff {
            plan.assumptions.clone_from(&notes);
        }
    }
    if let Some(guess) = clusters.describe_guess() {
        print_stderr(guess);
    }

    let session = generated::new_session(options, &cases, Detail::Progress);
    let (exit, results) = session
        .run_once(&cases, &ShardId::unsharded(&cases), None)
        .await?;
    let (markdown, json) = (diff::to_markdown(&results), diff::to_json(&results));
    write_atomically(&options.report_dir, diff::MARKDOWN_FILE, &markdown)?;
    write_atomically(&options.report_dir, diff::JSON_FILE, &format!("{json}\n"))?;
    print_stdout(
        match arguments.output {
            DiffFormat::Text => diff::to_text(&results),
            DiffFormat::Markdown => markdown,
            DiffFormat::Json => json,
        }
        .trim_end(),
    );
    Ok(exit)
}

/// Returns the stack before the change and the one after it. The checkout holds the first's files.
async fn sides(arguments: &Diff) -> Result<(Stack<'_>, Stack<'_>, Option<Checkout>), CommandError> {
    let options = &arguments.options;
    let differs_by_flags = !arguments.before_values.is_empty()
        || !arguments.after_values.is_empty()
        || arguments.before_version.is_some()
        || arguments.after_version.is_some();
    let (before_paths, after_paths) = match (&arguments.paths[..], &arguments.base) {
        (paths, Some(_)) => (paths, paths),
        (paths @ [_, _], None) => paths.split_at(1),
        (paths @ [_], None) if differs_by_flags => (paths, paths),
        _ => {
            return Err(
                Problem::new("`diff` takes BEFORE and AFTER, or paths and --base REF").into(),
            );
        }
    };

    let mut before = Stack::new(options, before_paths);
    let mut after = Stack::new(options, after_paths);
    let mut checkout = None;
    if let Some(reference) = &arguments.base {
        before = checkout
            .insert(Checkout::new(reference, &after).await?)
            .stack_of(&after);
    }
    for (stack, values, version) in [
        (
            &mut before,
            &arguments.before_values,
            &arguments.before_version,
        ),
        (
            &mut after,
            &arguments.after_values,
            &arguments.after_version,
        ),
    ] {
        stack.values.extend_from_slice(values);
        stack.version = version.clone().or(stack.version.take());
    }
    Ok((before, after, checkout))
}

/// Returns one case for each cluster, which installs `before`, judges it, and then does so for `after`.
fn combine(before: &Stack, after: &Stack, clusters: &Clusters) -> Result<Vec<Case>, CommandError> {
    let afters = generate_side(after, before, clusters)?;
    let befores = generate_side(before, after, clusters)?;

    let combine_one = |(mut earlier, later): (Generated, Generated)| {
        let installs = &later.case.steps[later.installs.clone()];
        // Two charts are two versions of one release, whatever they are called.
        if let ([old], [new]) = (&mut earlier.case.steps[earlier.installs.clone()], installs)
            && let (Action::Helm(old), Action::Helm(new)) = (&mut old.action, &new.action)
        {
            old.release.clone_from(&new.release);
        }

        let start = earlier.case.steps.len();
        let checks = later.case.steps[later.installs.end..]
            .iter()
            .filter(|step| !matches!(step.action, Action::Background(_)));
        let steps = earlier
            .case
            .steps
            .into_iter()
            .chain(installs.iter().chain(checks).cloned())
            .collect();
        let diff = Some(DiffPlan {
            before: earlier.installs,
            after: start..start + installs.len(),
            assumptions: Vec::new(),
        });
        Case {
            steps,
            diff,
            ..later.case
        }
    };
    Ok(befores.into_iter().zip(afters).map(combine_one).collect())
}

/// The side before a new stack, or after a deleted one, has only the cluster.
fn generate_side(
    own: &Stack,
    other: &Stack,
    clusters: &Clusters,
) -> Result<Vec<Generated>, CommandError> {
    if !own.paths.is_empty() {
        return generated::generate(own, clusters);
    }
    let mut cases = generated::generate(other, clusters)?;
    for Generated { case, installs } in &mut cases {
        case.steps.drain(installs.clone());
        installs.end = installs.start;
    }
    Ok(cases)
}
