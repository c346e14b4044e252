//! `landfall capture`: turns a live cluster or a dump into a scenario that replays it.

use std::fs;

use crate::cli::arguments::Capture;
use crate::cli::capture::scenario;
use crate::cli::exit::{CommandResult, Exit};
use crate::cluster::read::Extent;
use crate::k8s::objects::Kind;
use crate::report::terminal::print_stdout;
use crate::util::error::{Context, Error};
use crate::util::text::{printable, shell_quote};
use crate::util::yaml::Problem;

pub async fn run(arguments: &Capture) -> CommandResult {
    let folder = &arguments.output;
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Problem::new(format!(
            "{} is not empty; name a new folder",
            folder.display()
        ))
        .into());
    }
    let (reading, observation) = arguments
        .origin
        .read(Extent::Replay, &[Kind::Node, Kind::Pod])
        .await?;
    if observation.objects.nodes.is_empty() {
        return Err(Error::new("the cluster has no nodes to capture").into());
    }

    let writing = format!("writing to {}", folder.display());
    fs::create_dir_all(folder).context(&writing)?;
    for (name, documents) in scenario::build_files(&reading, &observation, arguments.anonymize) {
        let texts: Result<Vec<String>, _> = documents.iter().map(serde_saphyr::to_string).collect();
        fs::write(folder.join(name), texts.context(&writing)?.join("---\n")).context(&writing)?;
    }
    print_stdout(printable(&format!(
        "Captured. Read the files before you share them, and replay them with: landfall run {}",
        shell_quote(&folder.to_string_lossy())
    )));
    Ok(Exit::Passed)
}
