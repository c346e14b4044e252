//! `landfall run`: runs scenarios and writes reports. Bad input is refused before anything starts.

use crate::cli::arguments::Run;
use crate::cli::exit::CommandResult;
use crate::cli::session::{Session, until_signal};
use crate::cli::watch::watch;
use crate::cli::{fix, repositories};
use crate::cluster::backend::KubeContext;
use crate::cluster::client::kubeconfig;
use crate::report::ReportFolder;
use crate::util::error::CommandError;
use crate::util::yaml::Problem;

pub async fn run(arguments: &Run) -> CommandResult {
    ReportFolder::remove_stale_reports(&arguments.report_dir);
    let context = kube_context(arguments)?;
    if arguments.watch {
        return Ok(until_signal(async |stop| watch(arguments, &context, stop).await).await?);
    }
    let machine = &arguments.machine;
    fix::refuse_to_overwrite(arguments.fix.as_deref(), &[])?;
    let mut selection = arguments.input.load(
        machine.target.backend.purpose(),
        machine.kubernetes_versions(),
    )?;
    let _files = repositories::resolve(&mut selection.cases, machine).await?;
    let session = Session::new(arguments, &context, &selection.cases);
    let (exit, _) = session
        .run_once(&selection.cases, &selection.shard, arguments.fix.as_deref())
        .await?;
    Ok(exit)
}

/// Checks the flags that name an existing cluster, which no other backend may be given.
fn kube_context(arguments: &Run) -> Result<KubeContext, CommandError> {
    let Run {
        context,
        kubeconfig,
        hints,
        ..
    } = arguments;
    let refuse = |message: &str| Err(Problem::new(message).into());

    if arguments.machine.target.backend.creates_clusters() {
        if context.is_some()
            || kubeconfig.is_some()
            || hints.gpu_nodes.is_some()
            || hints.profile.is_some()
        {
            return refuse(
                "--context, --kubeconfig, --gpu-nodes and --profile are for --backend existing",
            );
        }
        return Ok(KubeContext::default());
    }
    let Some(context) = context else {
        return refuse("--backend existing needs --context; it never takes kubectl's current one");
    };
    if arguments.keep {
        return refuse("--keep is not for --backend existing, which removes all that it made");
    }
    if let Some(problem) = kubeconfig::find_unknown_context(kubeconfig.as_deref(), context) {
        return Err(problem.into());
    }
    Ok(KubeContext {
        kubeconfig: kubeconfig.clone(),
        context: context.clone(),
        hints: hints.load()?,
    })
}
