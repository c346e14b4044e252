//! Carries out a case's steps on a cluster.

mod apply;
mod delete;
mod devices;
mod expect;
mod nodes;
mod prepare;
mod script;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use crate::fault::{Fault, Result};
use crate::judge::{Failure, Finding};
use crate::kubernetes::discovery::Discovery;
use crate::kubernetes::manifest::{Manifest, secret_values};
use crate::observe::Observation;
use crate::observe::live::{Settler, scheduler_node_count};
use crate::plan::{Action, Case, Manifests, Reason, StandIn, Step};
use crate::provision::Cluster;
use crate::workspace::Workspace;

const POLL_INTERVAL: Duration = Duration::from_millis(4);

/// What the steps of one case have produced so far.
#[derive(Default)]
pub struct Record {
    pub failures: Vec<Failure>,
    pub warnings: Vec<String>,
    /// The cluster at the last `expect`.
    pub observation: Observation,
    /// The values of the Secrets that were applied.
    pub secrets: Vec<String>,
}

/// One case on its cluster.
pub struct Stage<'a> {
    case: &'a Case,
    cluster: &'a Cluster,
    record: &'a mut Record,
    discovery: Discovery,
    /// Holds the scratch folder and whatever scripts leave running.
    scratch: Option<Workspace>,
    /// Whether the cluster has been changed since it last settled.
    is_stirred: bool,
    /// The stand-ins that have covered no workload at any `expect` so far.
    unused_stand_ins: Vec<&'a StandIn>,
}

impl<'a> Stage<'a> {
    pub fn new(case: &'a Case, cluster: &'a Cluster, record: &'a mut Record) -> Self {
        let unused_stand_ins = case.stand_ins.iter().collect();
        Self {
            case,
            cluster,
            record,
            discovery: Discovery::default(),
            scratch: None,
            is_stirred: false,
            unused_stand_ins,
        }
    }

    /// Runs the steps until one fails.
    pub async fn play(mut self) -> Result<()> {
        for step in &self.case.steps {
            let at_step = |fault: Fault| Fault { message: format!("{}: {}", step.location, fault.message), ..fault };
            self.step(step).await.map_err(at_step)?;
            if !self.record.failures.is_empty() {
                return Ok(());
            }
        }
        Ok(())
    }

    async fn step(&mut self, step: &Step) -> Result<()> {
        if !matches!(step.action, Action::Expect(_)) {
            self.let_earlier_changes_land().await;
        }
        let findings = match &step.action {
            Action::Expect(checks) => return self.expect(checks).await,
            Action::Apply(manifests) => self.apply(manifests).await?,
            Action::AddNodes(nodes) => {
                self.within("the new nodes to be noticed", self.cluster.add_nodes(nodes)).await.map(|()| vec![])?
            }
            Action::EditNodes(edit) => self.edit_nodes(edit).await?,
            Action::Delete(deletion) => self.delete(deletion).await?,
            Action::RefreshDevices(workloads) => self.refresh_devices(workloads).await?,
            Action::Run { script, folder } => self.run_script(script, folder).await?,
        };
        self.is_stirred = true;
        if !findings.is_empty() {
            self.record.failures.push(Failure::of_step(step.action.keyword(), &step.location, findings));
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<Observation> {
        self.is_stirred = false;
        Settler::new(&self.cluster.mirror, self.case.timeout, self.cluster).settle().await
    }

    /// Makes "first this, then that" mean the same on every run. A cluster that does not settle is
    /// no error here, because the next step may be what cures it.
    async fn let_earlier_changes_land(&mut self) {
        if !self.is_stirred {
            return;
        }
        let landed = match self.settle().await {
            Ok(_) => self.within("the scheduler to answer", scheduler_node_count(&self.cluster.mirror)).await.map(drop),
            Err(fault) => Err(fault),
        };
        self.record.warnings.extend(landed.err().map(|fault| format!("went on to the next step, although {fault}")));
    }

    async fn within<T>(&self, awaited: &str, future: impl Future<Output = Result<T>>) -> Result<T> {
        let late =
            |_| Fault::new(format!("waited {} in vain for {awaited}", humantime::format_duration(self.case.timeout)));
        tokio::time::timeout(self.case.timeout, future).await.map_err(late)?
    }

    /// For the few conditions that no watch of the mirror shows.
    async fn poll(&self, awaited: &str, holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let polling = async {
            let started = tokio::time::Instant::now();
            while !holds().await? {
                tokio::time::sleep(POLL_INTERVAL.max(started.elapsed() / 20).min(Duration::from_millis(200))).await;
            }
            Ok(())
        };
        self.within(awaited, polling).await
    }

    /// The objects that a step names, with those that an earlier step generated.
    fn objects_of(&mut self, manifests: &Manifests) -> Result<Vec<Arc<Manifest>>, Vec<Finding>> {
        let generated = crate::load::read_generated(&manifests.generated).map_err(|problems| {
            problems.iter().map(|problem| Finding::new(Reason::ApplyRejected, problem.brief())).collect::<Vec<_>>()
        })?;
        let objects: Vec<Arc<Manifest>> = manifests.objects.iter().cloned().chain(generated).collect();
        let secrets = objects.iter().filter(|object| object.kind() == "Secret");
        self.record.secrets.extend(secrets.flat_map(|secret| secret_values(&secret.body)));
        Ok(objects)
    }
}
