//! The objects that make pods, cut down to the fields that decide how many and where.

use serde::Deserialize;

use super::objects::{Condition, Kind, Meta, is_condition_true};
use super::pod::PodSpec;

/// A DaemonSet, Deployment, StatefulSet, Job or ReplicaSet.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Controller {
    /// Items of a list don't say their kind, so `Objects::insert` sets it.
    #[serde(skip)]
    pub kind: Kind,
    pub metadata: Meta,
    pub spec: ControllerSpec,
    pub status: ControllerStatus,
}

impl Controller {
    /// How many pods it should have now. A DaemonSet's number is its controller's own count.
    pub fn wanted_pods(&self) -> usize {
        let (spec, status) = (&self.spec, &self.status);
        match self.kind {
            Kind::DaemonSet => status.desired_number_scheduled,
            Kind::Job if spec.suspend || self.has_finished() => 0,
            Kind::Job => spec.parallelism.unwrap_or(1).min(match spec.completions {
                Some(completions) => completions.saturating_sub(status.succeeded),
                None if status.succeeded > 0 => status.active,
                None => usize::MAX,
            }),
            _ => spec.replicas.unwrap_or(1),
        }
    }

    /// Whether its controller may act again with time alone.
    pub fn has_a_timer(&self) -> bool {
        let has_a_deadline = self.spec.active_deadline_seconds.is_some()
            || self.spec.ttl_seconds_after_finished.is_some();
        let is_backing_off = self.status.failed > 0 && !self.has_finished();
        let may_give_up =
            self.kind == Kind::Deployment && self.spec.progress_deadline_seconds < 600;
        has_a_deadline || is_backing_off || may_give_up || self.spec.min_ready_seconds > 0
    }

    /// Whether it is a Deployment whose controller last failed to create its ReplicaSet.
    pub fn lacks_its_replica_set(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.reason == "ReplicaSetCreateError")
    }

    pub fn has_finished(&self) -> bool {
        ["Complete", "Failed"]
            .iter()
            .any(|end| is_condition_true(&self.status.conditions, end))
    }
}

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
    #[serde(alias = "strategy")]
    pub update_strategy: UpdateStrategy,
    pub pod_management_policy: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub spec: PodSpec,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    #[serde(rename = "type")]
    pub name: String,
    pub rolling_update: RollingUpdate,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub partition: usize,
    pub max_surge: Share,
    pub max_unavailable: Share,
}

/// A number of pods, or a percentage of them.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Share(serde_json::Value);

impl Share {
    pub fn rounded_up(&self, total: usize) -> usize {
        self.hundredths(total).div_ceil(100)
    }

    pub fn rounded_down(&self, total: usize) -> usize {
        self.hundredths(total) / 100
    }

    fn hundredths(&self, total: usize) -> usize {
        let percent = self
            .0
            .as_str()
            .and_then(|text| text.strip_suffix('%')?.parse::<usize>().ok());
        let count = self
            .0
            .as_u64()
            .and_then(|count| usize::try_from(count).ok());
        percent.map_or(count.unwrap_or(0).saturating_mul(100), |percent| {
            percent.saturating_mul(total)
        })
    }
}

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
    #[serde(alias = "numberReady")]
    pub ready_replicas: usize,
    #[serde(alias = "numberAvailable")]
    pub available_replicas: usize,
    pub failed: usize,
    pub active: usize,
    pub succeeded: usize,
    pub start_time: Option<String>,
}
