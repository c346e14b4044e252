//! Warns of what keeps a real webhook from being called. With `failurePolicy: Ignore`, nothing else
//! would show that a scenario has not tested it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout;

use crate::run::steps::StepContext;

/// The API server tells only its own log of a failed call that it ignores.
const IGNORED_CALL: &str = "Failed calling webhook, failing open ";
const LOGS_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn warn(context: &mut StepContext<'_>) {
    if !context.case.has_real_containers() {
        return;
    }
    for warning in context.cert_manager.warnings.take() {
        context.record.warn(warning);
    }

    let logs = timeout(LOGS_TIMEOUT, context.cluster.backend().logs()).await;
    let logs = logs.unwrap_or_default();
    let last_causes: BTreeMap<&str, &str> = logs
        .iter()
        .filter(|(component, _)| component == "kube-apiserver")
        .flat_map(|(_, log)| log.lines())
        .filter_map(|line| line.split_once(IGNORED_CALL)?.1.split_once(": "))
        .collect();
    for (webhook, cause) in last_causes {
        context.record.warn(format!(
            "a call to the webhook {webhook} failed, and its failurePolicy let the request through: {cause}"
        ));
    }
}
