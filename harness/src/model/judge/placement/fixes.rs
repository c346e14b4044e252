//! Advice for the causes that a message or a label's key identifies.
//!
//! `harness/tests/breaks` applies each kind of advice, and shows that the check then passes.

use crate::k8s::admission::is_admission_denial;
use crate::k8s::labels::OS_LABEL;
use crate::k8s::pod::Pod;

/// The labels that state a fact about a machine. Changing one does not change the machine, and the
/// kubelet or the provider puts most of them back.
const MACHINE_LABELS: [&str; 9] = [
    OS_LABEL,
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Whether a node label states a fact, so that advice to change it would not help.
pub fn describes_machine(key: &str) -> bool {
    MACHINE_LABELS.contains(&key)
}

/// Suggests a fix for the message with which the API server refused to create a pod.
pub fn suggest_refusal_fix(refusal: &str, namespace: &str) -> Option<String> {
    if is_admission_denial(refusal) {
        return suggest_webhook_fix(refusal);
    }

    let fix = if refusal.contains("quota to match these scopes") {
        let critical_classes = "{scopeName: PriorityClass, operator: In, \
                                values: [system-node-critical, system-cluster-critical]}";
        format!(
            "Give {namespace} a ResourceQuota with:\n    \
             spec: {{hard: {{pods: 100}}, \
             scopeSelector: {{matchExpressions: [{critical_classes}]}}}}"
        )
    } else if let Some(quota) = name_after(refusal, "exceeded quota: ") {
        format!("Raise the limit in the ResourceQuota {namespace}/{quota}.")
    } else if let Some(quota) = name_after(refusal, "failed quota: ") {
        format!(
            "Give each container the requests and limits that the ResourceQuota \
             {namespace}/{quota} counts."
        )
    } else if refusal.contains("serviceaccount") {
        format!("Create that ServiceAccount in {namespace}.")
    } else if refusal.contains("RuntimeClass") && refusal.contains("not found") {
        "Create that RuntimeClass, or drop runtimeClassName.".into()
    } else if refusal.contains("no PriorityClass") {
        "Create that PriorityClass, or drop priorityClassName.".into()
    } else if refusal.contains("violates PodSecurity") {
        format!("Label the namespace {namespace} pod-security.kubernetes.io/enforce=privileged.")
    } else {
        return None;
    };
    Some(fix)
}

fn name_after<'a>(message: &'a str, marker: &str) -> Option<&'a str> {
    message.split_once(marker)?.1.split([',', ':']).next()
}

/// Suggests a fix if the API server could not call an admission webhook.
pub fn suggest_webhook_fix(refusal: &str) -> Option<String> {
    if !refusal.contains("failed calling webhook") {
        return None;
    }
    let fix = if refusal.contains("x509") {
        "Give the server a certificate for the name of its Service, and give the webhook the caBundle \
         that goes with it."
    } else if refusal.contains("does not listen on port") {
        "Make the Service's targetPort the one that the server listens on, on all addresses."
    } else if refusal.ends_with("EOF") {
        "The server closed the connection without an answer. Its log may say why."
    } else {
        "Give the webhook's Service a Ready pod, or leave these pods out of the webhook with a \
         namespaceSelector, or set its failurePolicy to Ignore."
    };
    Some(fix.into())
}

/// Suggests a fix for a pod that its kubelet did not admit.
pub fn suggest_rejection_fix(pod: &Pod) -> Option<String> {
    let fix = match pod.status.reason.as_str() {
        "SysctlForbidden" => {
            "Drop the sysctl. Only a kubelet that lists it in allowedUnsafeSysctls admits it."
                .into()
        }
        "PodOSNotSupported" => {
            let os = &pod.spec.os.as_ref()?.name;
            format!("Add:\n    nodeSelector: {{{OS_LABEL}: {os}}}")
        }
        "PodOSSelectorNodeLabelDoesNotMatch" => {
            format!("Move {OS_LABEL} from the pod's labels to its nodeSelector.")
        }
        _ => return None,
    };
    Some(fix)
}
