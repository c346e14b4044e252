//! `assert` and `error`, which watch their objects until the tree holds or the time is up.

use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::ApiError;
use crate::cluster::client::discovery::Resource;
use crate::k8s::manifest::object_id;
use crate::k8s::objects::Kind;
use crate::model::assertion::{Difference, EvaluationError, Lookup, Scope, Tree, nearest_miss};
use crate::model::judge;
use crate::model::plan::Reason;
use crate::model::plan::chainsaw::Operation;
use crate::util::text::abbreviated_list;

/// Between tries, after an API error or for a tree that no watch can serve.
const PAUSE: Duration = Duration::from_millis(200);
/// Longer than the controllers' own delays, such as the 5 seconds before a namespace is emptied.
const STILLNESS: Duration = Duration::from_secs(8);

struct Assertion<'a> {
    tree: Tree,
    must_match: bool,
    scope: &'a Scope,
    /// Why it did not hold when it was last judged, and the object that this was about.
    complaint: Option<(OperationError, Option<String>)>,
}

impl TestRun<'_, '_> {
    pub(super) async fn assert(
        &mut self,
        operation: &Operation,
        tree: &Value,
        must_match: bool,
        scope: &Scope,
    ) -> OperationResult {
        // Something may be absent only because the controllers have not made it yet.
        if !must_match {
            self.context.wait_for_earlier_changes().await;
        }
        let lookup = self
            .evaluate(scope, |scope| Lookup::for_tree(tree, scope))
            .await?;
        let tree =
            Tree::parse(tree).map_err(|cause| OperationError::of(Reason::Mismatch, cause))?;
        let mut assertion = Assertion {
            tree,
            must_match,
            scope,
            complaint: None,
        };
        let (holds, has_stood_still) = tokio::select! {
            holds = self.until_it_holds(lookup, &mut assertion, Instant::now() + operation.timeout) => (holds, false),
            () = self.until_nothing_can_change() => (false, true),
        };
        if holds {
            Ok(())
        } else {
            Err(self.explained(assertion.complaint, has_stood_still).await)
        }
    }

    async fn until_it_holds(
        &self,
        mut lookup: Option<Lookup>,
        assertion: &mut Assertion<'_>,
        deadline: Instant,
    ) -> bool {
        let asks = assertion
            .tree
            .expressions()
            .iter()
            .any(|expression| expression.queries_cluster());
        loop {
            let round = match &mut lookup {
                Some(lookup) => match self.resource(lookup).await {
                    Ok(resource) => {
                        self.follow(
                            &resource,
                            lookup,
                            assertion,
                            if asks { Instant::now() } else { deadline },
                        )
                        .await
                    }
                    Err(error) => Err(setback(error)),
                },
                None => self.holds(&[Value::Null], None, assertion).await,
            };
            match round {
                Ok(true) => return true,
                Ok(false) => {}
                Err(setback) => assertion.complaint = Some((setback, None)),
            }
            if Instant::now() >= deadline || (lookup.is_none() && !asks) {
                return false;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Lists, and then judges again after each change, until the watch ends.
    async fn follow(
        &self,
        resource: &Resource,
        lookup: &Lookup,
        assertion: &mut Assertion<'_>,
        deadline: Instant,
    ) -> OperationResult<bool> {
        let api = self.context.api();
        let (mut candidates, version) = resource.list(api, lookup).await.map_err(setback)?;
        let holds = self.holds(&candidates, Some(lookup), assertion).await?;
        if holds || Instant::now() >= deadline {
            return Ok(holds);
        }
        let path = format!(
            "{}?{}&watch=true&resourceVersion={version}",
            resource.collection_path(&lookup.namespace),
            lookup.query()
        );
        let Ok(Ok(lines)) = timeout_at(deadline, api.watch(&path)).await else {
            return Ok(false);
        };
        let mut lines = std::pin::pin!(lines);
        loop {
            let line = timeout_at(deadline, lines.next())
                .await
                .ok()
                .flatten()
                .and_then(Result::ok);
            let mut event: Value = line
                .and_then(|line| serde_json::from_str(&line).ok())
                .unwrap_or_default();
            if !matches!(
                event["type"].as_str(),
                Some("ADDED" | "MODIFIED" | "DELETED")
            ) {
                return Ok(false);
            }
            crate::k8s::admission::strip_amendments(&mut event["object"]);
            candidates.retain(|own| own["metadata"]["uid"] != event["object"]["metadata"]["uid"]);
            candidates.extend((event["type"] != "DELETED").then(|| event["object"].take()));
            if self.holds(&candidates, Some(lookup), assertion).await? {
                return Ok(true);
            }
        }
    }

    async fn holds(
        &self,
        candidates: &[Value],
        lookup: Option<&Lookup>,
        assertion: &mut Assertion<'_>,
    ) -> OperationResult<bool> {
        let compare = |scope: &Scope| {
            candidates
                .iter()
                .map(|own| {
                    Ok((
                        own,
                        assertion
                            .tree
                            .differences(own, scope)
                            .map_err(EvaluationError::NeedsCluster)?,
                    ))
                })
                .collect()
        };
        let compared: Vec<(&Value, Vec<Difference>)> =
            self.evaluate(assertion.scope, compare).await?;
        let matching: Vec<&Value> = compared
            .iter()
            .filter(|(_, own)| own.is_empty())
            .map(|(object, _)| *object)
            .collect();
        let undecided = compared
            .iter()
            .find(|(_, own)| own.iter().all(|difference| difference.is_undecided));
        let (about, cause) = match (assertion.must_match, lookup, undecided) {
            (true, ..) if !matching.is_empty() => return Ok(true),
            (false, _, None) => return Ok(true),
            (true, None, _) => (
                None,
                format!(
                    "the tree does not hold:{}",
                    Difference::format_list(&compared[0].1)
                ),
            ),
            (true, Some(lookup), _) => nearest_miss(&compared).map_or(
                (None, format!("there is no {lookup}")),
                |(object, cause)| (Some(object), cause),
            ),
            (false, None, _) if !matching.is_empty() => {
                (None, "the tree holds, and must not".into())
            }
            (false, ..) if !matching.is_empty() => (
                Some(matching[0]),
                format!(
                    "this must not match, and does: {}",
                    abbreviated_list(matching.iter().map(|own| object_id(own)))
                ),
            ),
            (false, _, Some((object, own))) => (
                None,
                format!(
                    "it can't be shown that {} does not match:{}",
                    object_id(object),
                    Difference::format_list(own)
                ),
            ),
        };
        self.learn_secrets(candidates);
        assertion.complaint = Some((
            OperationError::of(Reason::Mismatch, cause),
            about.map(object_id),
        ));
        Ok(false)
    }

    /// Returns only on a cluster where nothing acts but Kubernetes and the stand-ins, once those have long finished.
    async fn until_nothing_can_change(&self) {
        let context = &*self.context;
        let is_closed = !context.cluster.capabilities().runs_real_pods
            && context.controllers.longest_quiet_period().is_none()
            && context.case.real_images.is_empty();
        tokio::time::sleep(Duration::from_secs(1)).await;
        while is_closed
            && !self.scratch.has_running_processes()
            && self
                .leftovers
                .iter()
                .all(|own| !own.has_running_processes())
        {
            let Ok(observation) = context.settle_workloads().await else {
                break;
            };
            let has_timers = observation
                .objects
                .controllers
                .values()
                .any(|own| own.has_timer());
            match context.change_within(STILLNESS, &observation).await {
                Ok(None)
                    if !has_timers
                        && observation
                            .objects
                            .pods
                            .values()
                            .all(|pod| !pod.has_pending_eviction(&observation.objects)) =>
                {
                    return;
                }
                Ok(Some(_)) => {}
                _ => break,
            }
        }
        std::future::pending().await
    }

    /// Adds why the workload that the complaint is about lacks pods, if it does.
    async fn explained(
        &mut self,
        complaint: Option<(OperationError, Option<String>)>,
        has_stood_still: bool,
    ) -> OperationError {
        let (mut finding, about) = match complaint {
            Some((OperationError::Failed(finding), about)) => (finding, about),
            Some((broke, _)) => return broke,
            None => return OperationError::of(Reason::Mismatch, "it was never judged"),
        };
        self.observe().await;
        let observation = &self.context.record.observation;
        let is_about = |own: &&crate::model::observation::Workload| {
            let mut pods = own.pods.iter().map(|pod| {
                crate::model::observation::Workload::format_id(
                    &pod.metadata.namespace,
                    Kind::Pod,
                    &pod.metadata.name,
                )
            });
            about
                .as_ref()
                .is_some_and(|id| *id == own.id || pods.any(|pod| pod == *id))
        };
        if let Some(workload) = observation.workloads.iter().find(is_about) {
            judge::append_workload_cause(&mut finding, observation, workload);
        }
        finding.cause.extend(has_stood_still.then_some(
            "\nThe wait ended early, because nothing on this cluster could change it any more.",
        ));
        OperationError::Failed(finding)
    }
}

/// A kind that is not there may come, or be misspelt. Any other error leaves no verdict.
fn setback(error: ApiError) -> OperationError {
    match error {
        ApiError::Status {
            code: 400 | 404,
            message,
            ..
        } => OperationError::of(Reason::Mismatch, message),
        other => other.into(),
    }
}
