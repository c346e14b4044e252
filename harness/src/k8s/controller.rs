//! The objects that create pods, reduced to the fields that decide how many and where.
//!
//! One set of types serves all kinds. A field that a kind lacks keeps its default value.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::objects::{Condition, Kind, Meta, is_condition_true};
use super::pod::{Pod, PodSpec};

/// The API server's default for a Deployment's `progressDeadlineSeconds`.
const DEFAULT_PROGRESS_DEADLINE_SECONDS: u64 = 600;

/// An object of any of the [`Kind::WORKLOADS`] but Pod.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Controller {
    /// The items in a list response have no `kind` field, so `Objects::insert` sets this.
    #[serde(skip)]
    pub kind: Kind,
    pub metadata: Meta,
    pub spec: ControllerSpec,
    pub status: ControllerStatus,
}

impl Controller {
    /// Returns how many pods the object should have at present. For a DaemonSet, this is the number
    /// that the DaemonSet controller reports.
    pub fn wanted_pods(&self) -> usize {
        match self.kind {
            Kind::DaemonSet => self.status.desired_number_scheduled,
            Kind::Job => self.wanted_job_pods(),
            // Its Jobs have the pods.
            Kind::CronJob => 0,
            _ => self.spec.replicas.unwrap_or(1),
        }
    }

    /// Returns the spec that the object's pods are made from.
    pub fn template(&self) -> &PodSpec {
        &self.job_spec().unwrap_or(&self.spec).template.spec
    }

    /// Returns the spec of a CronJob's Jobs.
    pub fn job_spec(&self) -> Option<&ControllerSpec> {
        Some(&self.spec.job_template.as_ref()?.spec)
    }

    /// Whether one of this object's own pods is marked as made from an earlier template. Only
    /// DaemonSets and StatefulSets mark theirs.
    pub fn is_outdated(&self, pod: &Pod) -> bool {
        let (label, current) = match self.kind {
            Kind::DaemonSet => (
                "pod-template-generation",
                self.metadata.annotations.template_generation.as_ref(),
            ),
            Kind::StatefulSet => (
                "controller-revision-hash",
                Some(&self.status.update_revision),
            ),
            _ => return false,
        };
        let found = pod.metadata.labels.get(label);
        found
            .zip(current)
            .is_some_and(|(found, current)| found != current)
    }

    /// Returns the controller that manages this Job in the place of Kubernetes' own, if one does.
    pub fn foreign_manager(&self) -> Option<&str> {
        let manager = self.spec.managed_by.as_deref();
        manager.filter(|manager| *manager != "kubernetes.io/job-controller")
    }

    fn wanted_job_pods(&self) -> usize {
        if self.spec.suspend || self.has_finished() || self.job_failure().is_some() {
            return 0;
        }

        let parallelism = self.spec.parallelism.unwrap_or(1);
        match self.spec.completions {
            Some(completions) => parallelism.min(completions.saturating_sub(self.status.succeeded)),
            // A Job without `completions` starts no more pods once one has succeeded.
            None if self.status.succeeded > 0 => parallelism.min(self.status.active),
            None => parallelism,
        }
    }

    /// Whether Kubernetes may act on the object again merely because time passes.
    pub fn has_timer(&self) -> bool {
        let has_deadline = self.spec.active_deadline_seconds.is_some()
            || self.spec.ttl_seconds_after_finished.is_some();
        let is_backing_off = self.status.failed > 0 && !self.has_finished();
        let has_short_progress_deadline = self.kind == Kind::Deployment
            && self.spec.progress_deadline_seconds < DEFAULT_PROGRESS_DEADLINE_SECONDS;
        let delays_availability = self.spec.min_ready_seconds > 0;

        has_deadline || is_backing_off || has_short_progress_deadline || delays_availability
    }

    /// Whether this is a Deployment whose ReplicaSet could not be created at the last attempt.
    pub fn failed_to_create_replica_set(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.reason == "ReplicaSetCreateError")
    }

    /// Returns the condition that says why this Job has failed, if it has or is about to.
    pub fn job_failure(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| {
            matches!(condition.name.as_str(), "Failed" | "FailureTarget")
                && condition.status == "True"
        })
    }

    /// Whether this is a Job that has completed or failed.
    pub fn has_finished(&self) -> bool {
        let conditions = &self.status.conditions;
        is_condition_true(conditions, "Complete") || is_condition_true(conditions, "Failed")
    }
}

/// The `spec` of a [`Controller`].
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControllerSpec {
    pub template: Template,
    pub replicas: Option<usize>,
    pub parallelism: Option<usize>,
    pub completions: Option<usize>,
    pub suspend: bool,
    pub paused: bool,
    pub min_ready_seconds: u64,
    pub progress_deadline_seconds: u64,
    pub active_deadline_seconds: Option<u64>,
    pub ttl_seconds_after_finished: Option<u64>,
    /// A Deployment calls this field `strategy`.
    #[serde(alias = "strategy")]
    pub update_strategy: UpdateStrategy,
    pub pod_management_policy: String,
    pub managed_by: Option<String>,
    job_template: Option<Box<JobTemplate>>,
}

/// What a CronJob makes its Jobs from.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct JobTemplate {
    spec: ControllerSpec,
}

/// A pod template.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub spec: PodSpec,
}

/// How a controller replaces its pods after its template changes.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    /// The strategy's `type`, such as `RollingUpdate` or `OnDelete`.
    #[serde(rename = "type")]
    pub name: String,
    pub rolling_update: RollingUpdate,
}

/// The parameters of the `RollingUpdate` strategy.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub partition: usize,
    pub max_surge: IntOrPercent,
    pub max_unavailable: IntOrPercent,
}

/// A number of pods such as `2`, or a percentage such as `"25%"`. Any other value counts as zero.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct IntOrPercent(Value);

impl IntOrPercent {
    /// Returns the number of pods out of `total`, rounding a percentage up.
    pub fn rounded_up(&self, total: usize) -> usize {
        self.hundredths(total).div_ceil(100)
    }

    /// Returns the number of pods out of `total`, rounding a percentage down.
    pub fn rounded_down(&self, total: usize) -> usize {
        self.hundredths(total) / 100
    }

    /// Returns the number of pods out of `total` exactly, in hundredths of a pod.
    fn hundredths(&self, total: usize) -> usize {
        match self.as_percent() {
            Some(percent) => percent.saturating_mul(total),
            None => self.as_count().unwrap_or(0).saturating_mul(100),
        }
    }

    fn as_percent(&self) -> Option<usize> {
        self.0.as_str()?.strip_suffix('%')?.parse().ok()
    }

    fn as_count(&self) -> Option<usize> {
        usize::try_from(self.0.as_u64()?).ok()
    }
}

/// The `status` of a [`Controller`].
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControllerStatus {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    pub desired_number_scheduled: usize,
    pub current_number_scheduled: usize,
    pub updated_number_scheduled: usize,
    pub replicas: usize,
    pub updated_replicas: usize,
    pub update_revision: String,
    /// A DaemonSet calls this field `numberReady`.
    #[serde(alias = "numberReady")]
    pub ready_replicas: usize,
    /// A DaemonSet calls this field `numberAvailable`.
    #[serde(alias = "numberAvailable")]
    pub available_replicas: usize,
    pub failed: usize,
    #[serde(deserialize_with = "count_of_pods")]
    pub active: usize,
    pub succeeded: usize,
    pub start_time: Option<String>,
}

/// Reads a Job's `active`. In a CronJob, the field is a list of Jobs and counts no pods.
fn count_of_pods<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    Ok(IntOrPercent::deserialize(deserializer)?
        .as_count()
        .unwrap_or(0))
}
