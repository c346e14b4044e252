//! `landfall explain`: shows where each workload may land on a cluster, and why not elsewhere.

use std::io::{self, BufWriter, Write};

use crate::cli::arguments::{Explain, Format};
use crate::cli::exit::{CommandResult, Exit};
use crate::cluster::read::Extent;
use crate::k8s::objects::Kind;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{Set, WorkloadItem};
use crate::report::explanation;
use crate::report::terminal::{print_stderr, print_stdout, record_write_result};
use crate::util::yaml::Problem;

pub async fn run(arguments: &Explain) -> CommandResult {
    let (_, mut observation) = arguments
        .origin
        .read(Extent::Workloads, &[Kind::Node])
        .await?;
    if let Some(name) = &arguments.workload {
        observation.set_workloads(find_workloads(&observation, name).map_err(Problem::new)?);
    }

    if arguments.output == Format::Json {
        record_write_result(print_json(&observation));
    } else if observation.workloads.is_empty() {
        print_stderr("The cluster has no workloads.");
    } else {
        print_stdout(explanation::render_text(
            &observation,
            arguments.workload.is_some(),
        ));
    }
    // The process ends here, and freeing every label of a large cluster takes a tenth of its time.
    std::mem::forget(observation);
    Ok(Exit::Passed)
}

/// Finds workloads as a scenario would, except that a bare name stands for any kind.
fn find_workloads(observation: &Observation, name: &str) -> Result<Vec<Workload>, String> {
    let item = if name == "operands" {
        WorkloadItem::Operands
    } else if name.contains('/') {
        WorkloadItem::Name(name.parse()?)
    } else {
        WorkloadItem::Name(format!("*/{name}").parse()?)
    };
    match observation.workloads_in(&Set::from_item(item)) {
        Ok(workloads) => Ok(workloads.into_iter().cloned().collect()),
        Err(unmatched) => Err(unmatched[0].message.clone()),
    }
}

fn print_json(observation: &Observation) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    explanation::write_json(observation, &mut stdout)?;
    writeln!(stdout)?;
    stdout.flush()
}
