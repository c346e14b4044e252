//! Finds the workloads that wait for something which a simulated pod might have done.
//!
//! A container that does not run could be anything. What its ServiceAccount may do is the evidence
//! of what it is.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Observation, Workload};
use crate::k8s::capacity::find_shortage;
use crate::k8s::objects::{Kind, Node};

/// A right that shows what a simulated pod could be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    BindPods,
    UpdatePods,
    UpdateJobs,
    UpdateCronJobs,
    CreateVolumes,
    CreateResourceClaims,
    CreateWorkloads,
    CreateNodeClaims,
}

impl Permission {
    /// The verbs, the API group and the resources. Any one verb on any one resource is enough.
    pub fn rule(
        self,
    ) -> (
        &'static [&'static str],
        &'static str,
        &'static [&'static str],
    ) {
        const CREATE: &[&str] = &["create"];
        const UPDATE: &[&str] = &["update", "patch"];
        match self {
            Self::BindPods => (CREATE, "", &["pods/binding", "bindings"]),
            Self::UpdatePods => (UPDATE, "", &["pods"]),
            Self::UpdateJobs => (UPDATE, "batch", &["jobs", "jobs/status"]),
            Self::UpdateCronJobs => (UPDATE, "batch", &["cronjobs"]),
            Self::CreateVolumes => (CREATE, "", &["persistentvolumes"]),
            Self::CreateResourceClaims => (
                CREATE,
                "resource.k8s.io",
                &["resourceclaims", "resourceclaimtemplates"],
            ),
            Self::CreateNodeClaims => (CREATE, "karpenter.sh", &["nodeclaims"]),
            Self::CreateWorkloads => (
                CREATE,
                "apps",
                &["daemonsets", "deployments", "statefulsets"],
            ),
        }
    }

    /// Words that complete "it may …".
    pub fn describe(self) -> &'static str {
        match self {
            Self::BindPods => "bind pods",
            Self::UpdatePods => "update pods",
            Self::UpdateJobs => "update Jobs",
            Self::UpdateCronJobs => "update CronJobs",
            Self::CreateVolumes => "create PersistentVolumes",
            Self::CreateResourceClaims => "create ResourceClaims or their templates",
            Self::CreateNodeClaims => "create NodeClaims",
            Self::CreateWorkloads => "create workloads",
        }
    }
}

/// What a workload waits for that no part of Kubernetes itself will do.
#[derive(Debug, Clone)]
pub struct Wait {
    /// A sentence about the workload, such as "it is suspended".
    pub description: String,
    /// What a program needs in order to end the wait.
    pub permission: Permission,
}

/// What the cluster has that could act, and does not because it is only simulated.
#[derive(Debug, Clone, Default)]
pub struct Simulated {
    /// For each waiting workload's ID, that of a simulated workload that could end its [`Wait`].
    pub deciders: BTreeMap<String, String>,
    /// An object with which an autoscaler would add nodes, such as `NodePool gpu`.
    pub autoscaler: Option<String>,
    /// The IDs of the workloads that may create other workloads, whether or not they run. `None`
    /// means that no check has asked.
    pub workload_makers: Option<Vec<String>>,
}

impl Observation {
    /// Returns what a workload waits for, if only some other program could end the wait.
    pub fn wait_of(&self, workload: &Workload) -> Option<Wait> {
        let wait = |description: String, permission| {
            Some(Wait {
                description,
                permission,
            })
        };

        if let Some(controller) = self.objects.controllers.get(&workload.meta.uid) {
            if let Some(manager) = controller.foreign_manager() {
                return wait(
                    format!("it is managed by {manager}"),
                    Permission::UpdateJobs,
                );
            }
            if controller.spec.suspend && !controller.has_finished() {
                let permission = match workload.kind {
                    Kind::CronJob => Permission::UpdateCronJobs,
                    _ => Permission::UpdateJobs,
                };
                return wait("it is suspended".into(), permission);
            }
            if controller.job_spec().is_some_and(|job| job.suspend) {
                return wait("its Jobs start suspended".into(), Permission::UpdateJobs);
            }
        }

        let unbound_pod = workload.current_pods().find(|pod| pod.node().is_none());
        let pod = unbound_pod.or(workload.template_pod())?;
        if let Some(gate) = pod.spec.scheduling_gates.first() {
            let description = format!("it waits at the scheduling gate {}", gate.name);
            return wait(description, Permission::UpdatePods);
        }
        if let Some(scheduler) = pod.spec.custom_scheduler() {
            let description = format!("it names the scheduler {scheduler}");
            return wait(description, Permission::BindPods);
        }
        if let Some(missing) = &workload.missing_claim {
            return wait(missing.clone(), Permission::CreateResourceClaims);
        }
        let meta = &pod.metadata;
        let claim = pod.spec.volumes.iter().find_map(|volume| {
            let claim = self
                .objects
                .claim(&meta.namespace, &volume.claim_name(&meta.name)?)?;
            let needs_provisioner = !claim.is_bound() && !claim.storage_class().is_empty();
            let is_the_obstacle = claim.is_being_provisioned()
                || pod.scheduler_message().contains("unbound immediate");
            (needs_provisioner && is_the_obstacle).then_some(claim)
        })?;
        let description = format!("its claim {} waits for a volume", claim.metadata.name);
        wait(description, Permission::CreateVolumes)
    }

    /// Whether a new node could help: the workload has a pod that fits none of those there are.
    pub fn needs_another_node(&self, workload: &Workload) -> bool {
        if let Some(pod) = workload.template_pod() {
            let rules = workload.rules();
            let fits = |node: &Arc<Node>| {
                rules.allows(node) && find_shortage(&pod.spec, node, &[]).is_none()
            };
            return !self.objects.nodes.values().any(fits);
        }
        workload.kind != Kind::DaemonSet
            && workload.current_pods().any(|pod| {
                pod.node().is_none()
                    && pod.is_unschedulable()
                    && self.find_missing_volume_claim(pod).is_none()
            })
    }

    /// Whether a real program runs in one of a workload's pods, or in its place.
    pub fn is_running_real(&self, workload: &Workload) -> bool {
        let inventory = &self.inventory;
        workload.current_pods().any(|pod| {
            let mut containers = pod.spec.long_running_containers();
            pod.is_running()
                && (inventory.real_workloads.contains_key(&workload.id)
                    || containers.any(|own| inventory.is_real_image(&own.image)))
        })
    }

    /// Whether a workload has a running pod whose doings no stand-in or real program decides.
    pub fn is_running_simulated(&self, workload: &Workload) -> bool {
        let mut stand_ins = self.inventory.stand_ins.iter();
        let replaced = self.inventory.real_workloads.get(&workload.id);
        let mut containers = workload.template.long_running_containers();
        let is_replaced =
            replaced.is_some_and(|names| containers.all(|own| names.contains(&own.name)));
        !is_replaced
            && !stand_ins.any(|stand_in| stand_in.covers(&workload.template, Some(workload)))
            && workload
                .current_pods()
                .any(|pod| pod.is_running() && !self.runs_only_real_images(pod))
    }
}
