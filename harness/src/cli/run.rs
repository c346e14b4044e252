//! `landfall run`.

use super::arguments::Run;
use super::exit::Exit;
use super::input::bad_input;
use super::session::{Session, until_signal};
use crate::cluster::backend::{Backend, KubeContext};
use crate::report::ReportFolder;
use crate::util::error::Result;
use crate::util::yaml::Problem;

pub async fn run(arguments: &Run) -> Result<Exit> {
    let _unwritable = ReportFolder::clear(&arguments.report_dir).map(drop);
    let address = match address(arguments) {
        Ok(address) => address,
        Err(exit) => return Ok(exit),
    };
    if arguments.watch {
        return until_signal(async |stop| super::watch::watch(arguments, &address, stop).await)
            .await;
    }
    match arguments.input.cases(
        arguments.machine.target.backend.purpose(),
        arguments.machine.has_own_binaries(),
    ) {
        Ok(choice) => {
            Session::new(arguments, &address, &choice.cases)
                .run_once(&choice.cases, &choice.shard)
                .await
        }
        Err(exit) => Ok(exit),
    }
}

fn address(arguments: &Run) -> Result<KubeContext, Exit> {
    let Run {
        context,
        kubeconfig,
        hints,
        ..
    } = arguments;
    let is_of_a_real_cluster = context.is_some()
        || kubeconfig.is_some()
        || hints.gpu_nodes.is_some()
        || hints.profile.is_some();
    let problem = match (arguments.machine.target.backend, context) {
        (Backend::Existing, None) => {
            "--backend existing needs --context; it never takes kubectl's current one"
        }
        (Backend::Existing, _) if arguments.keep => {
            "--keep is not for --backend existing, which removes all that it made"
        }
        (Backend::Existing, Some(context)) => {
            let unknown =
                crate::cluster::client::kubeconfig::unknown_context(kubeconfig.as_deref(), context);
            unknown.map_or(Ok(()), |problem| Err(bad_input(&[problem])))?;
            return Ok(KubeContext {
                kubeconfig: kubeconfig.clone(),
                context: context.clone(),
                hints: hints.foreign()?,
            });
        }
        _ if is_of_a_real_cluster => {
            "--context, --kubeconfig, --gpu-nodes and --profile are for --backend existing"
        }
        _ => return Ok(KubeContext::default()),
    };
    Err(bad_input(&[Problem::new(problem)]))
}
