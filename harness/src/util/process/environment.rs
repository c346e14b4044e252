//! Builds the environment for the programs that Landfall runs against a cluster.
//!
//! Those programs must reach that cluster and no other, whatever the user has exported.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use crate::util::text::matches_glob;

/// Globs for the variables that override a kubeconfig's server, context, user or namespace.
const KUBECONFIG_OVERRIDES: &[&str] = &[
    // kubectl and the client libraries. Inside a pod, the first two name that pod's cluster.
    "KUBERNETES_SERVICE_*",
    "KUBERNETES_PORT*",
    "KUBERNETES_MASTER",
    "KUBERNETES_NAMESPACE",
    "KUBECONFIG",
    "KUBECONTEXT",
    "KUBECTL_CONTEXT",
    "KUBECTL_PLUGINS_*",
    "KUBE_RS_DEBUG_*",
    // Helm. A different storage driver would also hide releases from the cluster reset.
    "HELM_KUBE*",
    "HELM_NAMESPACE",
    "HELM_DRIVER*",
    "HELMFILE_KUBE*",
    "HELMFILE_NAMESPACE",
    // Terraform's and OpenTofu's providers.
    "KUBE_CONFIG*",
    "KUBE_CONTEXT",
    "KUBE_CTX*",
    "KUBE_HOST",
    "KUBE_TOKEN",
    "KUBE_PROXY_URL",
    // Other deployment tools.
    "K8S_AUTH_*",
    "KAPP_KUBE*",
    "KCTRL_KUBE*",
    "SKAFFOLD_KUBE*",
    "WERF_KUBE*",
    "ARGOCD_SERVER",
    "ARGOCD_OPTS",
    // bash reads this file first, and some CI systems export the job's KUBECONFIG from it.
    "BASH_ENV",
];

/// Environment variables by name.
pub type Environment = BTreeMap<OsString, OsString>;

/// Reads one of the user's variables, unless it could point a program at another cluster.
pub fn inherited(name: &str) -> Option<String> {
    if overrides_kubeconfig(name.as_ref()) {
        return None;
    }
    std::env::var(name).ok()
}

/// Returns the user's variables without those that could point a program at another cluster.
/// The caller adds its own `KUBECONFIG`.
pub fn isolated(inherited: impl IntoIterator<Item = (OsString, OsString)>) -> Environment {
    let mut environment: Environment = inherited
        .into_iter()
        .filter(|(name, _)| !overrides_kubeconfig(name))
        .collect();

    // The user's kuberc can give every kubectl command a default --server or --context.
    environment.insert("KUBERC".into(), "off".into());

    // Go never sends loopback traffic through a proxy, but other clients do. Programs differ in
    // which of the two variables they read, so both are set.
    let uppercase = no_proxy_with_loopback(&environment, "NO_PROXY", "no_proxy");
    let lowercase = no_proxy_with_loopback(&environment, "no_proxy", "NO_PROXY");
    environment.insert("NO_PROXY".into(), uppercase);
    environment.insert("no_proxy".into(), lowercase);

    environment
}

fn overrides_kubeconfig(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    KUBECONFIG_OVERRIDES
        .iter()
        .any(|pattern| matches_glob(pattern, &name))
}

/// Returns the user's list of hosts that bypass the proxy, extended to cover loopback. The list
/// comes from the variable `name`, or from `fallback` if that is unset or empty.
fn no_proxy_with_loopback(environment: &Environment, name: &str, fallback: &str) -> OsString {
    let configured = [name, fallback]
        .into_iter()
        .filter_map(|variable| environment.get(OsStr::new(variable)))
        .find(|hosts| !hosts.is_empty());
    let Some(mut hosts) = configured.cloned() else {
        return "127.0.0.1".into();
    };

    // A lone `*` already covers every host.
    if hosts != "*" {
        hosts.push(",127.0.0.1");
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_variables_that_select_a_cluster_are_removed() {
        let inherited = [
            ("HELM_KUBEAPISERVER", "a"),
            ("KUBERNETES_SERVICE_HOST", "a"),
            ("KUBE_CONFIG_PATH", "a"),
            ("HELM_REGISTRY_CONFIG", "kept"),
            ("KUBERNETES_VERSION", "kept"),
            ("no_proxy", "example.com"),
        ];

        let environment = isolated(inherited.map(|(name, value)| (name.into(), value.into())));

        let lines: Vec<String> = environment
            .iter()
            .map(|(name, value)| format!("{}={}", name.display(), value.display()))
            .collect();
        let expected = [
            "HELM_REGISTRY_CONFIG=kept",
            "KUBERC=off",
            "KUBERNETES_VERSION=kept",
            "NO_PROXY=example.com,127.0.0.1",
            "no_proxy=example.com,127.0.0.1",
        ];
        assert_eq!(lines, expected);
    }
}
