//! The environment of the programs that Landfall runs against a cluster, in which they reach that one and no other.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use crate::util::text::matches_glob;

/// Globs on the user's variables that would override the kubeconfig: its server, context, user or namespace.
const REDIRECTING: &[&str] = &[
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
    // Helm. Another driver would also hide releases from the reset.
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
    // Other tools that deploy.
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

pub type Environment = BTreeMap<OsString, OsString>;

/// One of the user's variables, unless it could lead to another cluster.
pub fn inherited(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|_| !is_redirecting(name.as_ref()))
}

fn is_redirecting(name: &OsStr) -> bool {
    REDIRECTING
        .iter()
        .any(|pattern| matches_glob(pattern, &name.to_string_lossy()))
}

/// The user's variables, without those that could lead to another cluster. The caller adds its `KUBECONFIG`.
pub fn isolated(inherited: impl IntoIterator<Item = (OsString, OsString)>) -> Environment {
    let mut environment: Environment = inherited
        .into_iter()
        .filter(|(name, _)| !is_redirecting(name))
        .collect();
    // The user's kuberc can give every kubectl command a default --server or --context.
    environment.insert("KUBERC".into(), "off".into());
    // Go never sends loopback through a proxy, but other clients do. Programs differ in which spelling they read.
    let exceptions =
        ["NO_PROXY", "no_proxy"].map(|name| environment.get(OsStr::new(name)).cloned());
    for (name, order) in [("NO_PROXY", [0, 1]), ("no_proxy", [1, 0])] {
        let given = order
            .iter()
            .filter_map(|index| exceptions[*index].clone())
            .find(|list| !list.is_empty());
        let list = match given {
            None => "127.0.0.1".into(),
            Some(everything) if everything == "*" => everything,
            Some(mut list) => {
                list.push(",127.0.0.1");
                list
            }
        };
        environment.insert(name.into(), list);
    }
    environment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_names_a_cluster_goes_and_the_rest_stays() {
        let inherited = [
            ("HELM_KUBEAPISERVER", "a"),
            ("KUBERNETES_SERVICE_HOST", "a"),
            ("KUBE_CONFIG_PATH", "a"),
            ("HELM_REGISTRY_CONFIG", "kept"),
            ("KUBERNETES_VERSION", "kept"),
            ("no_proxy", "example.com"),
        ];
        let environment = isolated(inherited.map(|(name, value)| (name.into(), value.into())));
        let lines = environment
            .iter()
            .map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let expected = [
            "HELM_REGISTRY_CONFIG=kept",
            "KUBERC=off",
            "KUBERNETES_VERSION=kept",
            "NO_PROXY=example.com,127.0.0.1",
            "no_proxy=example.com,127.0.0.1",
        ];
        assert_eq!(lines.collect::<Vec<_>>(), expected);
    }
}
