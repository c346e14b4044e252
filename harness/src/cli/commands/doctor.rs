//! `landfall doctor`: says what each backend, and `controller.as`, lacks on this machine. It installs nothing.

use clap::ValueEnum;

use crate::cli::arguments::Machine;
use crate::cli::exit::{CommandResult, Exit};
use crate::cluster::backend::BackendType;
use crate::cluster::sandbox::bubblewrap;
use crate::cluster::tools::ToolSource;
use crate::report::terminal::print_stdout;
use crate::util::error::Result;
use crate::util::process::workspace::{Workspace, unique_temp_path};
use crate::util::text::printable;

/// Describes every backend that creates clusters. The exit code is that of the selected backend.
pub async fn run(arguments: &Machine) -> CommandResult {
    let selected = arguments.target.backend;
    let mut exit = Exit::Passed;
    for &backend in BackendType::value_variants() {
        if backend != selected && !backend.creates_clusters() {
            continue;
        }
        let mut diagnoses = vec![
            arguments.tools().diagnose(backend.programs()),
            diagnose_temp_folder(),
        ];
        diagnoses.extend(
            backend
                .diagnose(&arguments.tools(), arguments.target.node_image.as_deref())
                .await,
        );

        if !print_section(backend.name(), diagnoses) && backend == selected {
            exit = Exit::NoVerdict;
        }
    }
    print_section(
        "controller.as with a command",
        diagnose_sandbox(&arguments.tools()).await,
    );
    Ok(exit)
}

/// Returns whether nothing is missing.
fn print_section(title: &str, diagnoses: Vec<Result<String>>) -> bool {
    let is_ready = diagnoses.iter().all(Result::is_ok);
    let status = if is_ready { "ready" } else { "not ready" };
    print_stdout(format_args!("{title}: {status}"));
    for diagnosis in diagnoses {
        print_stdout(printable(&match diagnosis {
            Ok(remark) => format!("  ● {remark}"),
            Err(error) => format!("  ✗ {error}"),
        }));
    }
    is_ready
}

async fn diagnose_sandbox(source: &ToolSource) -> Vec<Result<String>> {
    let programs = bubblewrap::programs(source);
    let tools = source.find_installed(programs).await;
    let permission = bubblewrap::check_permission(tools.as_ref()).await;
    vec![
        source.diagnose(programs),
        permission.map(|()| "this user may make a sandbox".into()),
    ]
}

fn diagnose_temp_folder() -> Result<String> {
    Workspace::create(unique_temp_path("scratch"))?;
    Ok("the temporary folder can be written".into())
}
