//! `landfall try`: installs the user's stack on each cluster, and looks for likely mistakes.

use crate::cli::arguments::Try;
use crate::cli::exit::CommandResult;
use crate::cli::fix;
use crate::cli::generated::{self, Clusters, Stack};
use crate::cli::repositories;
use crate::model::plan::Case;
use crate::report::shards::ShardId;
use crate::report::terminal::{Detail, print_stdout};
use crate::util::text::{printable, shell_quote};
use crate::util::yaml::Problem;

pub async fn run(arguments: &Try) -> CommandResult {
    let options = &arguments.options;
    generated::begin("try", options)?;
    fix::refuse_to_overwrite(arguments.fix.as_deref(), &options.values)?;
    let stack = Stack::new(options, &arguments.paths);
    let clusters = Clusters::new(&stack)?;
    if arguments.save.is_some() && clusters.is_capture() {
        return Err(Problem::new(
            "--save can't write a capture's workloads; give --cluster the capture's cluster.yaml",
        )
        .into());
    }

    let mut cases: Vec<Case> = generated::generate(&stack, &clusters)?
        .into_iter()
        .map(|own| own.case)
        .collect();
    let _files = repositories::resolve_together(&mut cases, &options.machine).await?;
    if let Some(folder) = &arguments.save {
        generated::save(&stack, &clusters, folder)?;
    }
    if let Some(guess) = clusters.describe_guess() {
        print_stdout(guess);
    }

    let session = generated::new_session(options, &cases, Detail::Placements);
    let (exit, _) = session
        .run_once(
            &cases,
            &ShardId::unsharded(&cases),
            arguments.fix.as_deref(),
        )
        .await?;
    if let Some(folder) = &arguments.save {
        let folder = shell_quote(&folder.to_string_lossy());
        print_stdout(printable(&format!(
            "Run the scenarios again with: landfall run {folder}"
        )));
    }
    Ok(exit)
}
