//! Carries out a case's steps on a cluster.

mod actors;
mod apply;
mod chainsaw;
mod controller;
mod delete;
mod devices;
mod existing;
mod expect;
mod helm;
mod kinds;
mod nodes;
mod operator;
mod prepare;
mod script;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Cluster;
use crate::cluster::client::discovery::Discovery;
use crate::cluster::watch::{Settler, scheduler_node_count};
use crate::k8s::manifest::Manifest;
use crate::model::judge::{Failure, Finding};
use crate::model::observation::{Observation, PodDisruption, PrunedField, Workload};
use crate::model::plan::{Action, Case, Manifests, Reason, StandIn, Step};
use crate::model::redact::Secrets;
use crate::util::error::{Context, Error, Result};
use crate::util::process::workspace::Workspace;

const POLL_INTERVAL: Duration = Duration::from_millis(4);
const MAX_NAMED_WEBHOOKS: usize = 5;

/// What the steps of one case have produced so far.
#[derive(Default)]
pub struct Record {
    pub failures: Vec<Failure>,
    pub warnings: Vec<String>,
    /// What was taken on trust, as sentences that name the object.
    pub assumptions: Vec<String>,
    /// The cluster at the last `expect`.
    pub observation: Observation,
    /// What the objects that were applied hold, which may be gone from the cluster by the end.
    pub secrets: Secrets,
    /// What was modelled, beyond what the backend simulates.
    pub simulated: Vec<String>,
    /// The name and file of each controller's log.
    pub logs: Vec<(String, std::path::PathBuf)>,
    /// The steps that were begun.
    pub timeline: Vec<StepStart>,
}

#[derive(Debug, Clone)]
pub struct StepStart {
    pub step: &'static str,
    pub location: String,
    pub began: std::time::Instant,
}

/// One case on its cluster.
pub struct StepContext<'a> {
    case: &'a Case,
    cluster: &'a Cluster,
    record: &'a mut Record,
    /// Hears what is being waited for.
    listener: &'a dyn Fn(&str),
    discovery: Discovery,
    /// Holds the scratch folder and whatever scripts leave running.
    scratch: Option<Workspace>,
    /// Whether the cluster has been changed since it last settled.
    needs_settle: bool,
    /// Whether Helm or a script has run since then, and so may have defined kinds.
    may_have_new_kinds: bool,
    /// The stand-ins that have covered no workload at any `expect` so far.
    unused_stand_ins: Vec<&'a StandIn>,
    /// The workloads at the last `expect`, and the pods that have left since.
    earlier_workloads: Vec<Workload>,
    departures: Vec<PodDisruption>,
    releases: Vec<helm::InstalledRelease>,
    /// What the API server dropped from the objects of `apply` steps, by the object's path.
    pruned: std::collections::BTreeMap<String, Vec<PrunedField>>,
    operator: Option<operator::RunningOperator>,
    controllers: controller::Controllers,
}

impl<'a> StepContext<'a> {
    pub fn new(
        case: &'a Case,
        cluster: &'a Cluster,
        record: &'a mut Record,
        listener: &'a dyn Fn(&str),
    ) -> Self {
        let unused_stand_ins = case.stand_ins.iter().collect();
        Self {
            case,
            cluster,
            record,
            listener,
            discovery: Discovery::default(),
            scratch: None,
            needs_settle: false,
            may_have_new_kinds: false,
            earlier_workloads: vec![],
            departures: vec![],
            releases: vec![],
            pruned: Default::default(),
            operator: None,
            controllers: Default::default(),
            unused_stand_ins,
        }
    }

    /// Runs the steps until one fails. A controller that exits on the way makes the verdict void.
    pub async fn play(mut self) -> Result<()> {
        let controllers = self.controllers.clone();
        let played = tokio::select! {
            played = self.steps() => played,
            fault = controller::first_exit(&controllers) => Err(fault),
        };
        self.record.assumptions.extend(self.cluster.assumptions());
        controller::any_exit(&controllers).await.map_or(played, Err)
    }

    async fn steps(&mut self) -> Result<()> {
        let provided = Manifests {
            objects: self.case.cluster.profile.objects.clone(),
            ..Manifests::default()
        };
        if let Some(refusal) = self.apply(&provided).await?.first() {
            return Err(Error::new(format!(
                "an object of the profile was refused: {}",
                refusal.message()
            )));
        }
        for Step { action, location } in &self.case.steps {
            let (step, began) = (action.keyword(), std::time::Instant::now());
            self.record.timeline.push(StepStart {
                step,
                location: location.clone(),
                began,
            });
            (self.listener)(&format!("the {step} step at {location}"));
            let at_step = |fault: Error| match action {
                Action::Chainsaw(_) => fault,
                _ => Error {
                    message: format!("{location}: {}", fault.message),
                    ..fault
                },
            };
            let findings = self.act(action).await.map_err(at_step)?;
            self.record.failures.extend(
                (!findings.is_empty())
                    .then(|| Failure::of_step(action.keyword(), location, findings)),
            );
            if !self.record.failures.is_empty() {
                break;
            }
        }
        Ok(())
    }

    async fn act(&mut self, action: &Action) -> Result<Vec<Finding>> {
        if !matches!(action, Action::Expect(_)) {
            self.wait_for_earlier_changes().await;
        }
        let findings = match action {
            Action::Expect(checks) => return self.expect(checks).await,
            Action::Chainsaw(tests) => {
                let is_last = self
                    .case
                    .steps
                    .last()
                    .is_some_and(|last| std::ptr::eq(&last.action, action));
                self.run_tests(tests, is_last).await.map(|()| vec![])?
            }
            Action::Apply(manifests) => self.apply(manifests).await?,
            Action::TryApply(manifests) => self
                .apply(manifests)
                .await
                .map(|_applied_again_later| vec![])?,
            Action::Helm(plan) => self.helm(plan).await?,
            Action::Bundle(actions) => self.act_in_turn(actions).await?,
            Action::GeneratedBundle(folder) => match crate::load::read_generated_bundle(folder) {
                Ok(actions) => self.act_in_turn(&actions).await?,
                Err(problems) => rejections(&problems),
            },
            Action::GpuOperator(plan) => self.start_operator(plan).await?,
            Action::Controller(plan) => self.start_controller(plan).await.map(|()| vec![])?,
            Action::AddNodes(nodes) => self
                .within("the new nodes to be noticed", self.cluster.add_nodes(nodes))
                .await
                .map(|()| vec![])?,
            Action::EditNodes(edit) => self.edit_nodes(edit).await?,
            Action::Delete(deletion) => self.delete(deletion).await?,
            Action::RefreshDevices(workloads) => self.refresh_devices(workloads).await?,
            Action::Run { script, folder } => self.run_script(script, folder).await?,
        };
        self.needs_settle = true;
        self.may_have_new_kinds |= matches!(action, Action::Helm(_) | Action::Run { .. });
        Ok(findings)
    }

    async fn act_in_turn(&mut self, actions: &[Action]) -> Result<Vec<Finding>> {
        for action in actions {
            let findings = Box::pin(self.act(action)).await?;
            if !findings.is_empty() {
                return Ok(findings);
            }
        }
        Ok(vec![])
    }

    async fn settle(&mut self) -> Result<Observation> {
        self.needs_settle = false;
        if std::mem::take(&mut self.may_have_new_kinds) {
            self.until_kinds_are_served().await?;
        }
        self.cluster.until_admission_is_in_force().await?;
        self.settled().await
    }

    async fn settled(&self) -> Result<Observation> {
        if self.cluster.existing().is_some() {
            return self.settled_as_far_as_it_matters().await;
        }
        let mut settled = Settler::new(&self.cluster.cache, self.case.timeout, self)
            .settle()
            .await;
        // A controller that a webhook has stopped leaves no sign of that on its objects.
        if let Err(fault) = &mut settled {
            for webhook in self
                .cluster
                .failing_webhooks()
                .await
                .iter()
                .take(MAX_NAMED_WEBHOOKS)
            {
                fault.message += &format!(". Meanwhile {webhook}");
            }
        }
        settled
    }

    fn make_scratch(&mut self) -> Result<()> {
        if self.scratch.is_none() {
            self.scratch = Some(Workspace::create(self.case.scratch.clone())?);
        }
        Ok(())
    }

    /// Makes "first this, then that" mean the same on every run. A cluster that does not settle is
    /// no error here, because the next step may be what cures it.
    async fn wait_for_earlier_changes(&mut self) {
        if !self.needs_settle {
            return;
        }
        let landed = match self.settle().await {
            Ok(_) => self.wait_for_scheduler().await,
            Err(fault) => Err(fault),
        };
        self.record.warnings.extend(
            landed
                .err()
                .map(|fault| format!("went on to the next step, although {fault}")),
        );
    }

    /// Returns once the scheduler, and the mirror, have seen every change to a pod so far.
    async fn wait_for_scheduler(&self) -> Result<()> {
        if self.cluster.existing().is_none() {
            self.within(
                "the scheduler to answer",
                scheduler_node_count(&self.cluster.cache),
            )
            .await?;
        }
        Ok(())
    }

    async fn within<T>(&self, awaited: &str, future: impl Future<Output = Result<T>>) -> Result<T> {
        (self.listener)(awaited);
        let late = |_| {
            Error::new(format!(
                "waited {} in vain for {awaited}",
                humantime::format_duration(self.case.timeout)
            ))
        };
        tokio::time::timeout(self.case.timeout, future)
            .await
            .map_err(late)?
    }

    /// For the few conditions that no watch of the mirror shows.
    async fn poll(&self, awaited: &str, holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
        self.within(
            awaited,
            crate::util::runtime::poll_until(POLL_INTERVAL, || holds()),
        )
        .await
    }

    /// The objects that a step names, with those that are generated or built only now.
    async fn objects_of(
        &mut self,
        manifests: &Manifests,
    ) -> Result<Result<Vec<Arc<Manifest>>, Vec<Finding>>> {
        let mut built = vec![];
        for folder in &manifests.kustomizations {
            let file = self.cluster.case_folder().join(format!(
                "kustomized-{}.yaml",
                crate::util::hex::random_hex::<4>()
            ));
            let kustomize = duct::cmd!(
                self.cluster.tools.path("kubectl"),
                "kustomize",
                folder,
                "--output",
                &file
            );
            let output = self
                .within("kustomize to end", async {
                    crate::util::process::output(kustomize)
                        .await
                        .context("running kubectl")
                })
                .await?;
            if !output.status.success() {
                return Ok(Err(vec![Finding::new(
                    Reason::ApplyRejected,
                    format!(
                        "kustomize: {}",
                        String::from_utf8_lossy(&output.stderr).trim()
                    ),
                )]));
            }
            built.push(file.display().to_string());
        }
        let generated = crate::load::read_generated(manifests, &built)
            .map_err(|problems| rejections(&problems));
        let objects = generated.map(|generated| [&manifests.objects[..], &generated].concat());
        objects
            .iter()
            .flatten()
            .for_each(|object| self.record.secrets.learn(&object.body));
        Ok(objects)
    }
}

/// Bad input that could be found only once the case was under way.
fn rejections(problems: &[crate::util::yaml::Problem]) -> Vec<Finding> {
    problems
        .iter()
        .map(|problem| Finding::new(Reason::ApplyRejected, problem.one_line()))
        .collect()
}
