//! A running cluster, whichever backend it is of.

use std::path::PathBuf;

use serde_json::Value;

use super::admission::{self, Admission, Egress, Plugin};
use super::existing::ExistingCluster;
use super::kind::KindCluster;
use super::local::{self, LocalCluster};
use super::reset::Baseline;
use super::{Backend, BackendConfig, api_server, nodes};
use crate::cluster::tools::Tools;
use crate::cluster::watch::ClusterCache;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{ApiServerPlan, Case, Inventory, NodePlan};
use crate::util::error::{Context, Error, Result};
use crate::util::process::environment::{self, Environment};

/// Pods may take their grace period to go, and a namespace waits for them.
const REMOVAL_LIMIT: std::time::Duration = std::time::Duration::from_secs(120);
/// For a question to a cluster that may be what broke.
const INQUIRY_LIMIT: std::time::Duration = std::time::Duration::from_secs(3);

/// It stops when it is dropped.
pub struct Cluster {
    pub cache: ClusterCache,
    pub tools: Tools,
    /// The API server's minor version, such as `1.34`.
    pub kubernetes: String,
    api_server: ApiServerPlan,
    credentials: ClusterCredentials,
    baseline: Option<Baseline>,
    /// None for a cluster that is not Landfall's.
    admission_server: Option<admission::Server>,
    is_used: bool,
    host: Host,
}

enum Host {
    Local(LocalCluster),
    Kind(KindCluster),
    Existing(ExistingCluster),
}

impl Host {
    fn pending_work(&self) -> fn(&Observation) -> Option<String> {
        match self {
            Self::Local(_) => local::pending_work,
            Self::Kind(_) => super::kind::pending_work,
            Self::Existing(_) => |_| None,
        }
    }
}

/// The ways into a control plane that has just started.
pub struct ClusterCredentials {
    /// The cluster's private folder.
    pub folder: PathBuf,
    pub kubeconfig: String,
    /// The parts of the kubeconfig that must not reach a report.
    pub secrets: Vec<String>,
    /// These two are None for a cluster that is not Landfall's.
    pub store: Option<super::etcd::Etcd>,
    pub egress: Option<Egress>,
}

impl Cluster {
    /// Starts one that can serve `case`.
    pub async fn start(order: &BackendConfig, tools: &Tools, case: &Case) -> Result<Self> {
        let api_server = case.cluster.api_server.clone();
        let (host, mut access, cache) = match order.backend {
            Backend::Local => {
                let (local, access, cache) = LocalCluster::start(tools, &api_server).await?;
                (Host::Local(local), access, cache)
            }
            Backend::Kind => {
                let machines = order.max_nodes.max(case.all_nodes().count());
                let (kind, access, cache) =
                    KindCluster::start(tools, &api_server, order.node_image.as_deref(), machines)
                        .await?;
                (Host::Kind(kind), access, cache)
            }
            Backend::Existing => {
                let (existing, access, cache) = ExistingCluster::connect(&order.context).await?;
                (Host::Existing(existing), access, cache)
            }
        };
        let admission_server = access
            .egress
            .take()
            .map(|egress| egress.serve(cache.clone(), host.pending_work()));
        let baseline =
            futures::future::OptionFuture::from(access.store.clone().map(Baseline::take))
                .await
                .transpose()?;
        let version: Value = cache.api.get("/version").await?;
        let minor = version["gitVersion"]
            .as_str()
            .unwrap_or_default()
            .trim_start_matches('v')
            .split('.')
            .take(2);
        let kubernetes = crate::util::text::joined(minor, ".");
        let tools = tools.clone();
        Ok(Self {
            cache: cache,
            tools,
            kubernetes,
            api_server,
            credentials: access,
            baseline,
            admission_server,
            is_used: false,
            host,
        })
    }

    pub fn can_serve(&self, case: &Case, tools: &Tools) -> bool {
        let has_room = match &self.host {
            Host::Local(_) => tools.path("kube-apiserver") == self.tools.path("kube-apiserver"),
            Host::Existing(_) => true,
            // Nothing shows what a real container has done to its node.
            Host::Kind(kind) => {
                kind.container_count() >= case.all_nodes().count()
                    && self.cache.inventory().real_images.is_empty()
            }
        };
        has_room && self.api_server == case.cluster.api_server
    }

    /// Leaves nothing of the last case. After an error, discard the cluster.
    pub async fn reset(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_used) {
            return Ok(());
        }
        if let Host::Kind(kind) = &mut self.host {
            let late = |_| Error::new("its nodes' containers did not stop");
            tokio::time::timeout(super::reset::LIMIT * 2, kind.park_all())
                .await
                .map_err(late)??;
        }
        let (Some(baseline), Some(server)) = (&mut self.baseline, &self.admission_server) else {
            return Ok(());
        };
        baseline.restore(&self.cache, &server.admission).await?;
        // What was logged until now may quote the last case's secrets, which the next case does not know.
        match &mut self.host {
            Host::Local(local) => local.plane.mark_logs(),
            Host::Kind(kind) => kind.mark_logs(),
            Host::Existing(_) => {}
        }
        Ok(())
    }

    /// Returns once every webhook and admission policy so far is in force, as far as that can be known.
    pub async fn until_admission_is_in_force(&self) -> Result<()> {
        match self.admission() {
            Some(admission) => admission.until_in_force().await,
            None => Ok(()),
        }
    }

    /// The same after an `apply` of policies, which is worth a canary even on an existing cluster.
    pub async fn until_policies_are_in_force(&self) -> Result<()> {
        match self.admission() {
            Some(admission) => admission.until_in_force().await,
            None => admission::until_loaded(&self.cache.api, Plugin::ValidatingPolicy, "v1").await,
        }
    }

    /// What the case has taken on trust of its webhooks and APIServices.
    pub fn assumptions(&self) -> Vec<String> {
        self.admission()
            .map(Admission::assumptions)
            .unwrap_or_default()
    }

    /// The case's webhooks that refuse requests for want of a server. None if the cluster can't be asked.
    pub async fn failing_webhooks(&self) -> Vec<String> {
        let Some(admission) = self.admission() else {
            return vec![];
        };
        let asking = tokio::time::timeout(INQUIRY_LIMIT, admission.failing_webhooks());
        asking.await.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// The Secrets that it holds, or on an existing cluster those that the case made. None if it can't be asked.
    pub async fn secrets(&self) -> Vec<Value> {
        let api = &self.cache.api;
        let mut secrets: Vec<Value> = vec![];
        let reading = async {
            let Some(existing) = self.existing() else {
                let take =
                    |item: &str| serde_json::from_str(item).map(|secret| secrets.push(secret));
                return drop(api.list("/api/v1/secrets", take).await);
            };
            for path in existing
                .created_paths()
                .into_iter()
                .filter(|path| path.contains("/secrets/"))
            {
                secrets.extend(api.get(&path).await.ok());
            }
        };
        let _some_are_better_than_none = tokio::time::timeout(INQUIRY_LIMIT, reading).await;
        // The items of a list have no kind.
        secrets
            .iter_mut()
            .for_each(|secret| secret["kind"] = "Secret".into());
        secrets
    }

    fn admission(&self) -> Option<&Admission> {
        self.admission_server
            .as_ref()
            .map(|server| &*server.admission)
    }

    /// Removes what a case made on an existing cluster. Any other is reset only if it is used again.
    pub async fn end_case(&self, case: &Case) -> Result<()> {
        let Some(existing) = self.existing() else {
            return Ok(());
        };
        existing
            .end_case(&self.cache, case.timeout.max(REMOVAL_LIMIT))
            .await
    }

    pub fn existing(&self) -> Option<&ExistingCluster> {
        match &self.host {
            Host::Existing(existing) => Some(existing),
            _ => None,
        }
    }

    /// Adds to an observation what only the backend knows.
    pub fn annotate(&self, observation: &mut Observation) {
        self.existing()
            .inspect(|existing| existing.annotate(observation));
    }

    pub fn writes(&self) -> Option<usize> {
        self.existing().map(ExistingCluster::write_count)
    }

    /// Gives a clean cluster what the case asks for.
    pub async fn prepare(&mut self, case: &Case) -> Result<()> {
        self.is_used = true;
        // A script may have changed its kubeconfig, or cached kinds that are now gone.
        let folder = self.case_folder();
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).context(format_args!("creating {}", folder.display()))?;
        std::fs::write(self.kubeconfig(), &self.credentials.kubeconfig)
            .context("writing the kubeconfig")?;
        let (stand_ins, real_images) = (case.stand_ins.clone(), case.real_images.clone());
        let provided = case.cluster.profile.objects.iter().filter_map(|own| {
            Some(Workload::id_of(
                own.namespace().unwrap_or("default"),
                own.workload_kind()?,
                own.name(),
            ))
        });
        let provided = provided.collect();
        self.cache.edit_inventory(|inventory| {
            *inventory = Inventory {
                stand_ins,
                real_images,
                preexisting_workloads: provided,
                ..Inventory::default()
            }
        });
        self.cache.take_disruptions();
        if let Some(admission) = self.admission() {
            admission.begin_case();
        }
        if let Some(existing) = self.existing() {
            existing.begin_case();
            return Ok(());
        }
        api_server::create_default_objects(&self.cache.api, &self.api_server).await?;
        self.add_nodes(&case.cluster.nodes).await
    }

    pub async fn add_nodes(&self, plans: &[NodePlan]) -> Result<()> {
        let named = plans.iter().map(|node| (node.name.clone(), node.clone()));
        self.cache
            .edit_inventory(|inventory| inventory.nodes.extend(named));
        match &self.host {
            Host::Local(_) => {
                nodes::create(
                    &self.cache,
                    plans,
                    |node| serde_json::json!({"status": local::node_status(node)}),
                )
                .await?
            }
            Host::Kind(kind) => kind.add_nodes(&self.cache, plans).await?,
            Host::Existing(_) => return Err(Error::new("an existing cluster has its own nodes")),
        }
        nodes::until_known(&self.cache).await
    }

    /// Has the fake plugin in a pod send its list of devices again.
    pub async fn refresh_devices(&self, node: &str, pod_uid: &str) -> Result<()> {
        match &self.host {
            Host::Kind(kind) => kind.refresh_devices(node, pod_uid).await,
            _ => Err(Error::new("only the kind backend has fake device plugins")),
        }
    }

    /// A private folder that is emptied for each case.
    pub fn case_folder(&self) -> PathBuf {
        self.credentials.folder.join("case")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.case_folder().join("kubeconfig")
    }

    pub fn kubeconfig_text(&self) -> &str {
        &self.credentials.kubeconfig
    }

    /// The revision of every object, but for the events and leases that never stop changing.
    pub async fn revisions(&self) -> Result<std::collections::BTreeMap<String, String>> {
        let Some(store) = &self.credentials.store else {
            return Ok([(
                "the number of writes".into(),
                format!("{:?}", self.writes()),
            )]
            .into());
        };
        let entries = store.entries(false).await?.into_iter();
        let is_steady = |key: &str| {
            !["events/", "leases/", "masterleases/"]
                .iter()
                .any(|prefix| key.starts_with(prefix))
        };
        Ok(entries
            .filter(|(key, _)| is_steady(key))
            .map(|(key, entry)| (key, entry.mod_revision))
            .collect())
    }

    /// Spares the seconds that Kubernetes takes to delete a namespace, if it holds only what Kubernetes put there.
    pub async fn drop_namespace_if_empty(&self, name: &str) -> Result<bool> {
        let Some(store) = &self.credentials.store else {
            return Ok(false);
        };
        let inside: Vec<String> = store
            .entries(false)
            .await?
            .into_keys()
            .filter(|key| key.rsplit('/').nth(1) == Some(name))
            .collect();
        let given = [
            format!("serviceaccounts/{name}/default"),
            format!("configmaps/{name}/kube-root-ca.crt"),
        ];
        if inside
            .iter()
            .any(|key| !given.contains(key) && !key.starts_with("events/"))
        {
            return Ok(false);
        }
        for key in [format!("namespaces/{name}")].iter().chain(&inside) {
            store.delete(key).await?;
        }
        Ok(true)
    }

    /// The whole environment of a program that is to reach this cluster and no other.
    pub fn environment(&self) -> Result<Environment> {
        // KUBECONFIG is a list. A program that found nothing in it would fall back on a default cluster.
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

    /// Text that must not reach a report.
    pub fn secret_values(&self) -> Vec<String> {
        self.credentials.secrets.clone()
    }

    /// Each component's name and the end of its log.
    pub async fn logs(&self) -> Vec<(String, String)> {
        match &self.host {
            Host::Local(local) => local.plane.logs(),
            Host::Kind(kind) => kind.logs().await,
            Host::Existing(_) => vec![],
        }
    }

    /// The fault of a component that has stopped.
    pub fn crashed_component(&self) -> Option<Error> {
        match &self.host {
            Host::Local(local) => local.plane.crashed_component(),
            _ => None,
        }
    }

    /// The fault of a node's service that has stopped. It takes a command in each node, so ask only after an error.
    pub async fn stopped_service(&self) -> Option<Error> {
        match &self.host {
            Host::Kind(kind) => kind.stopped_service().await,
            _ => None,
        }
    }

    /// Lets the cluster outlive Landfall, until its folder is removed. Returns the folder.
    pub fn keep(self) -> Result<PathBuf> {
        match self.host {
            Host::Local(local) => local.plane.keep()?,
            Host::Kind(kind) => kind.keep()?,
            Host::Existing(_) => {
                return Err(Error::new("an existing cluster is not Landfall's to keep"));
            }
        }
        Ok(self.credentials.folder)
    }

    /// What the nodes have still to do about an observation.
    pub fn pending_work(&self, observation: &Observation) -> Option<String> {
        self.host.pending_work()(observation)
    }

    /// Checks a settled observation against the kubelets, and adds what they show.
    pub async fn confirm(&self, observation: &mut Observation) -> Result<Option<String>> {
        match &self.host {
            Host::Local(_) | Host::Existing(_) => Ok(None),
            Host::Kind(kind) => kind.confirm(&self.cache.api, observation).await,
        }
    }
}
