//! A running cluster, with the parts that are the same on every backend.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::backend::admission::{self, Admission, Plugin};
use super::backend::reset::Baseline;
use super::backend::{Backend, BackendConfig, Capabilities, ClusterCredentials, StartedCluster};
use super::client::api::{Api, if_found};
use super::client::discovery::Discovery;
use super::sandbox::Ports;
use super::tools::Tools;
use super::watch::{Actors, ClusterCache, Settler};
use crate::k8s::admission::{PROBE_NAMESPACE, PROBE_PREFIX};
use crate::k8s::paths::escape_segment;
use crate::k8s::protobuf::Envelope;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{ApiServerPlan, Case, Inventory};
use crate::util::error::{Context, Result};
use crate::util::process::environment::{self, Environment};
use crate::util::text::joined;

/// The limit on a question that is asked after an error, when the cluster may be what broke.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_WEBHOOKS_IN_ERROR: usize = 5;
/// The etcd keys that change all the time, whether or not anything else happens.
const EVER_CHANGING_KEYS: [&str; 3] = ["events/", "leases/", "masterleases/"];

/// A cluster that runs one case after another. Dropping it stops it, if Landfall started it.
pub struct Cluster {
    pub cache: ClusterCache,
    pub tools: Tools,
    /// The API server's minor version, such as `1.34`.
    pub kubernetes: String,
    api_server: ApiServerPlan,
    credentials: ClusterCredentials,
    /// The state that a reset returns to. `None` unless Landfall created the cluster.
    baseline: Option<Baseline>,
    /// Answers the API server's calls to webhooks. `None` unless Landfall created the cluster.
    admission_server: Option<admission::Server>,
    needs_reset: bool,
    /// The ServiceAccount tokens that real controllers have been given.
    tokens: RefCell<Vec<String>>,
    /// Declared last, so that it is dropped after everything that talks to it.
    backend: Box<dyn Backend>,
}

impl Cluster {
    /// Starts a cluster that can run `case`. Call [`Self::prepare`] before its first step.
    pub async fn start(config: &BackendConfig, tools: &Tools, case: &Case) -> Result<Self> {
        let StartedCluster {
            backend,
            mut credentials,
            cache,
        } = config.start(tools, case).await?;
        let admission_server = credentials
            .egress
            .take()
            .map(|egress| egress.serve(cache.clone(), backend.pending_work()));
        let baseline = match &credentials.etcd {
            Some(etcd) => Some(Baseline::take(etcd.clone()).await?),
            None => None,
        };
        Ok(Self {
            kubernetes: minor_version(&cache.api).await?,
            cache,
            tools: tools.clone(),
            api_server: case.cluster.api_server.clone(),
            credentials,
            baseline,
            admission_server,
            needs_reset: false,
            tokens: RefCell::default(),
            backend,
        })
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    /// Whether a reset would make this cluster as good for `case` as a new one made with `tools`.
    pub fn can_run(&self, case: &Case, tools: &Tools) -> bool {
        self.api_server == case.cluster.api_server && self.backend.can_run(case, tools)
    }

    /// Removes every trace of the last case. If it fails, discard the cluster.
    pub async fn reset(&mut self) -> Result<()> {
        if !self.needs_reset {
            return Ok(());
        }
        self.needs_reset = false;
        self.backend.stop_nodes().await?;
        if let (Some(baseline), Some(server)) = (&mut self.baseline, &self.admission_server) {
            baseline.restore(&self.cache, &server.admission).await?;
        }
        // The logs so far may quote the last case's secrets, which the next case can't redact.
        self.backend.mark_logs();
        Ok(())
    }

    /// Gives a clean cluster the nodes and stand-ins that `case` starts with.
    pub async fn prepare(&mut self, case: &Case) -> Result<()> {
        self.needs_reset = true;

        // A script may have changed the kubeconfig, or cached kinds that are now gone.
        let folder = self.case_folder();
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).context(format_args!("creating {}", folder.display()))?;
        fs::write(self.kubeconfig(), self.kubeconfig_text()).context("writing the kubeconfig")?;

        self.cache
            .edit_inventory(|inventory| *inventory = initial_inventory(case));
        self.cache.forget_history();
        if let Some(admission) = self.admission() {
            admission.begin_case(case.has_real_containers());
        }
        self.backend.begin_case(case).await
    }

    /// Waits until the cluster has caught up with the last change, and returns it as it is then.
    ///
    /// On a cluster that others use too, only the workloads that `matters` accepts are waited for.
    pub async fn settle(
        &self,
        limit: Duration,
        actors: &impl Actors,
        matters: impl Fn(&Observation, &Workload) -> bool,
    ) -> Result<Observation> {
        let settler = Settler::new(&self.cache, limit, actors);
        if !self.capabilities().allows_barriers {
            let annotate = |observation: &mut Observation| self.backend.annotate(observation);
            return settler.settle_without_barriers(annotate, matters).await;
        }

        let mut settled = settler.settle().await;
        // A controller that a webhook has stopped leaves no sign of that on its objects.
        if let Err(error) = &mut settled {
            for webhook in self
                .failing_webhooks()
                .await
                .iter()
                .take(MAX_WEBHOOKS_IN_ERROR)
            {
                error.message += &format!(". Meanwhile {webhook}");
            }
        }
        settled
    }

    /// Waits until the API server has loaded every webhook and admission policy. It returns at
    /// once on a cluster whose writes Landfall can't follow.
    pub async fn wait_for_admission(&self) -> Result<()> {
        match self.admission() {
            Some(admission) => admission.wait_until_in_force().await,
            None => Ok(()),
        }
    }

    /// Like [`Self::wait_for_admission`], for policies that were just applied. Those are worth a
    /// canary policy even on a cluster that Landfall did not create.
    pub async fn wait_for_policies(&self) -> Result<()> {
        match self.admission() {
            Some(admission) => admission.wait_until_in_force().await,
            None => {
                admission::wait_until_loaded(&self.cache.api, Plugin::ValidatingPolicy, "v1").await
            }
        }
    }

    /// What the current case has assumed about its webhooks and APIServices.
    pub fn assumptions(&self) -> Vec<String> {
        self.admission()
            .map(Admission::assumptions)
            .unwrap_or_default()
    }

    /// Reads the Secrets that belong to the current case, so that their values can be redacted.
    /// A broken cluster gives those that could be read in time.
    pub async fn secrets(&self) -> Vec<Value> {
        let mut secrets = Vec::new();
        let _ = timeout(DIAGNOSIS_TIMEOUT, self.read_secrets(&mut secrets)).await;
        // The items of a list have no kind.
        for secret in &mut secrets {
            secret["kind"] = "Secret".into();
        }
        secrets
    }

    /// The credentials that programs have been given, which must not reach a report.
    pub fn secret_values(&self) -> Vec<String> {
        [&self.credentials.secrets[..], &self.tokens.borrow()].concat()
    }

    /// Keeps a token out of the reports.
    pub fn record_token(&self, token: &str) {
        self.tokens.borrow_mut().push(token.into());
    }

    /// Sends the API server's calls to a container of the workload `id` to `ports`, for as long as
    /// those exist.
    pub fn route_calls(&self, id: &str, container: &str, ports: &Arc<Ports>) {
        if let Some(admission) = self.admission() {
            admission.add_real_server(id, container, ports);
        }
    }

    /// A private folder that is emptied for each case.
    pub fn case_folder(&self) -> PathBuf {
        self.credentials.folder.join("case")
    }

    /// The path of the kubeconfig that the case's programs use.
    pub fn kubeconfig(&self) -> PathBuf {
        self.case_folder().join("kubeconfig")
    }

    pub fn kubeconfig_text(&self) -> &str {
        &self.credentials.kubeconfig
    }

    /// The complete environment for a program that must reach this cluster and no other.
    pub fn environment(&self) -> Result<Environment> {
        // KUBECONFIG is a list. A program that found nothing in it would use a default cluster.
        let kubeconfig =
            std::env::join_paths([self.kubeconfig()]).context("TMPDIR can't hold a kubeconfig")?;
        let mut environment = environment::isolated(std::env::vars_os());
        environment.extend([
            ("KUBECONFIG".into(), kubeconfig),
            (
                "KUBECACHEDIR".into(),
                self.case_folder().join("cache").into(),
            ),
            ("PATH".into(), self.tools.search_path()?),
        ]);
        Ok(environment)
    }

    /// The revision of every object except events, leases and probes, by its key in etcd. Two calls give
    /// the same result only if the case has written nothing in between.
    pub async fn revisions(&self) -> Result<BTreeMap<String, String>> {
        let Some(etcd) = &self.credentials.etcd else {
            let writes = format!("{:?}", self.backend.write_count());
            return Ok(BTreeMap::from([("the number of writes".into(), writes)]));
        };
        let entries = etcd.entries(false).await?;
        let probes = format!("/{PROBE_NAMESPACE}/{PROBE_PREFIX}");
        Ok(entries
            .into_iter()
            .filter(|(key, _)| {
                !EVER_CHANGING_KEYS
                    .iter()
                    .any(|prefix| key.starts_with(prefix))
                    && !key.contains(&probes)
            })
            .map(|(key, entry)| (key, entry.mod_revision))
            .collect())
    }

    /// Reads the object at one of the keys of [`Self::revisions`]. Returns `None` if there is none.
    pub async fn read_stored(&self, key: &str, discovery: &Discovery) -> Result<Option<Value>> {
        let Some(etcd) = &self.credentials.etcd else {
            return Ok(None);
        };
        let Some((revision, bytes)) = etcd.get(key).await? else {
            return Ok(None);
        };
        let Some(type_meta) = Envelope::parse(&bytes).and_then(|own| own.type_meta) else {
            // A custom resource is stored as JSON, without its version.
            let object = serde_json::from_slice::<Value>(&bytes).ok();
            return Ok(object
                .filter(|own| own["metadata"].is_object())
                .map(|mut object| {
                    object["metadata"]["resourceVersion"] = revision.into();
                    object
                }));
        };

        let api = &self.cache.api;
        let resource = discovery
            .find(api, &type_meta.api_version, &type_meta.kind)
            .await?;
        let Some(resource) = resource else {
            return Ok(None);
        };
        let mut segments = key.rsplit('/');
        let name = escape_segment(segments.next().unwrap_or_default());
        let collection = resource.collection_path(segments.next().unwrap_or_default());
        Ok(if_found(api.get(&format!("{collection}/{name}")).await)?)
    }

    /// Deletes a namespace directly in etcd if it holds only what Kubernetes put there, and
    /// returns whether it did. Kubernetes itself would take five seconds.
    pub async fn drop_namespace_if_empty(&self, name: &str) -> Result<bool> {
        let Some(etcd) = &self.credentials.etcd else {
            return Ok(false);
        };
        let entries = etcd.entries(false).await?;
        let keys: Vec<String> = entries
            .into_keys()
            .filter(|key| key.rsplit('/').nth(1) == Some(name))
            .collect();
        let defaults = [
            format!("serviceaccounts/{name}/default"),
            format!("configmaps/{name}/kube-root-ca.crt"),
        ];
        if keys
            .iter()
            .any(|key| !defaults.contains(key) && !key.starts_with("events/"))
        {
            return Ok(false);
        }

        etcd.delete(&format!("namespaces/{name}")).await?;
        for key in &keys {
            etcd.delete(key).await?;
        }
        Ok(true)
    }

    /// Lets the cluster outlive Landfall, and returns the folder whose removal stops it.
    pub fn keep(self) -> Result<PathBuf> {
        self.backend.keep()?;
        Ok(self.credentials.folder)
    }

    fn admission(&self) -> Option<&Admission> {
        self.admission_server
            .as_ref()
            .map(|server| &*server.admission)
    }

    /// Describes each webhook that refuses requests because nothing serves it. A broken cluster
    /// gives none.
    async fn failing_webhooks(&self) -> Vec<String> {
        let Some(admission) = self.admission() else {
            return Vec::new();
        };
        match timeout(DIAGNOSIS_TIMEOUT, admission.describe_failing_webhooks()).await {
            Ok(Ok(webhooks)) => webhooks,
            Ok(Err(_)) | Err(_) => Vec::new(),
        }
    }

    async fn read_secrets(&self, secrets: &mut Vec<Value>) {
        let api = &self.cache.api;
        let Some(paths) = self.backend.created_paths() else {
            let add = |item: &str| serde_json::from_str(item).map(|secret| secrets.push(secret));
            let _ = api.list("/api/v1/secrets", add).await;
            return;
        };
        for path in paths.iter().filter(|path| path.contains("/secrets/")) {
            if let Ok(secret) = api.get(path).await {
                secrets.push(secret);
            }
        }
    }
}

async fn minor_version(api: &Api) -> Result<String> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }
    let Version { git_version } = api.get("/version").await?;
    Ok(joined(
        git_version.trim_start_matches('v').split('.').take(2),
        ".",
    ))
}

/// What is known about a case's cluster before it has any node.
fn initial_inventory(case: &Case) -> Inventory {
    let profile_workloads = case.cluster.profile.objects.iter().filter_map(|object| {
        let namespace = object.namespace().unwrap_or("default");
        Some(Workload::format_id(
            namespace,
            object.workload_kind()?,
            object.name(),
        ))
    });
    Inventory {
        stand_ins: case.stand_ins.clone(),
        real_images: case.real_images.clone(),
        is_strict: case.is_strict,
        preexisting_workloads: profile_workloads.collect(),
        ..Inventory::default()
    }
}
