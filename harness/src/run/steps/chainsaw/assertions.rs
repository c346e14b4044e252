//! The `assert` and `error` operations, which watch their objects until the assertion holds or the
//! time is up.
//!
//! An `assert` holds once some object matches its tree, and an `error` once every object is known
//! not to. Either gives up early, but only if nothing on the cluster can change any more.

use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{OperationError, OperationResult, TestRun};
use crate::cluster::client::api::ApiError;
use crate::k8s::admission::strip_amendments;
use crate::k8s::manifest::object_id;
use crate::k8s::objects::Kind;
use crate::model::assertion::{Difference, EvaluationError, Lookup, Scope, Tree, nearest_miss};
use crate::model::judge;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::chainsaw::Operation;
use crate::util::text::abbreviated_list;

/// The pause before trying again, after an API error or for a tree that no watch can serve.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// An `assert` or `error` that is being waited for.
struct Assertion<'a> {
    tree: Tree,
    /// True for `assert`, and false for `error`.
    must_match: bool,
    scope: &'a Scope,
    /// Why the assertion did not hold when it was last checked.
    last_failure: Option<AssertionFailure>,
}

/// Why an assertion did not hold, or could not be checked.
struct AssertionFailure {
    error: OperationError,
    /// The ID of the object that the failure is about, if there is one.
    object_id: Option<String>,
}

impl AssertionFailure {
    fn new(error: OperationError) -> Self {
        Self {
            error,
            object_id: None,
        }
    }

    fn mismatch(cause: impl Into<String>) -> Self {
        Self::new(OperationError::mismatch(cause))
    }

    fn for_object(self, object: &Value) -> Self {
        Self {
            object_id: Some(object_id(object)),
            ..self
        }
    }
}

/// How the wait for an assertion ended.
#[derive(PartialEq)]
enum WaitOutcome {
    Held,
    /// The time was up, or the tree does not depend on the cluster.
    NotHeld,
    /// The wait was cut short, because nothing on the cluster could change any more.
    ClusterIdle,
}

/// A candidate object, with the places where it differs from the tree.
type Comparison<'a> = (&'a Value, Vec<Difference>);

/// A change to one of the watched objects.
struct WatchEvent {
    object: Value,
    is_deletion: bool,
}

impl WatchEvent {
    /// Parses a line of a watch. Returns `None` for anything but a change, such as an error event.
    fn parse(line: &str) -> Option<Self> {
        let mut event: Value = serde_json::from_str(line).ok()?;
        let is_deletion = match event["type"].as_str()? {
            "ADDED" | "MODIFIED" => false,
            "DELETED" => true,
            _ => return None,
        };

        let mut object = event["object"].take();
        strip_amendments(&mut object);
        Some(Self {
            object,
            is_deletion,
        })
    }

    fn apply_to(self, objects: &mut Vec<Value>) {
        let uid = &self.object["metadata"]["uid"];
        objects.retain(|object| object["metadata"]["uid"] != *uid);
        if !self.is_deletion {
            objects.push(self.object);
        }
    }
}

impl TestRun<'_, '_> {
    /// Waits until some object matches `tree` if `must_match` is set, or else until none does.
    pub(super) async fn run_assertion(
        &mut self,
        operation: &Operation,
        tree: &Value,
        must_match: bool,
        scope: &Scope,
    ) -> OperationResult {
        // An object may be absent only because the controllers have not created it yet.
        if !must_match {
            self.context.require_settled().await?;
        }

        let lookup = self
            .evaluate(scope, |scope| Lookup::for_tree(tree, scope))
            .await?;
        let mut assertion = Assertion {
            tree: Tree::parse(tree).map_err(OperationError::mismatch)?,
            must_match,
            scope,
            last_failure: None,
        };

        let deadline = Instant::now() + operation.timeout;
        let outcome = tokio::select! {
            outcome = self.wait_until_holds(lookup, &mut assertion, deadline) => outcome,
            () = self.wait_until_nothing_can_change() => WaitOutcome::ClusterIdle,
        };
        if outcome == WaitOutcome::Held {
            return Ok(());
        }

        let Some(failure) = assertion.last_failure else {
            return Err(OperationError::mismatch("it was never judged"));
        };
        Err(self.explain_failure(failure, outcome).await)
    }

    /// Checks the assertion until it holds or the deadline has passed. Without a lookup, the tree
    /// is about bindings rather than objects.
    async fn wait_until_holds(
        &self,
        mut lookup: Option<Lookup>,
        assertion: &mut Assertion<'_>,
        deadline: Instant,
    ) -> WaitOutcome {
        let queries_cluster = assertion
            .tree
            .expressions()
            .iter()
            .any(|expression| expression.queries_cluster());
        let depends_on_cluster = lookup.is_some() || queries_cluster;

        loop {
            let result = match &mut lookup {
                Some(lookup) => {
                    // A watch would miss changes to what the expressions query, so such a tree is
                    // polled instead.
                    let watch_deadline = if queries_cluster {
                        Instant::now()
                    } else {
                        deadline
                    };
                    self.list_and_watch(lookup, assertion, watch_deadline).await
                }
                None => self.check_assertion(&[Value::Null], None, assertion).await,
            };
            match result {
                Ok(true) => return WaitOutcome::Held,
                Ok(false) => {}
                Err(error) => assertion.last_failure = Some(AssertionFailure::new(error)),
            }

            if Instant::now() >= deadline || !depends_on_cluster {
                return WaitOutcome::NotHeld;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Checks the assertion against a list of the lookup's objects, and again after each change to
    /// them. Returns `true` as soon as it holds, and `false` at the deadline or if the watch ends.
    async fn list_and_watch(
        &self,
        lookup: &mut Lookup,
        assertion: &mut Assertion<'_>,
        deadline: Instant,
    ) -> OperationResult<bool> {
        let api = self.context.api();
        let resource = self
            .resolve_lookup(lookup)
            .await
            .map_err(classify_read_error)?;
        let lookup = &*lookup;
        let (mut candidates, version) = resource
            .list(api, lookup)
            .await
            .map_err(classify_read_error)?;

        let holds = self
            .check_assertion(&candidates, Some(lookup), assertion)
            .await?;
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
        while let Ok(Some(Ok(line))) = timeout_at(deadline, lines.next()).await
            && let Some(event) = WatchEvent::parse(&line)
        {
            event.apply_to(&mut candidates);
            let holds = self
                .check_assertion(&candidates, Some(lookup), assertion)
                .await?;
            if holds {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether the assertion holds for these objects. If not, it keeps the reason.
    async fn check_assertion(
        &self,
        candidates: &[Value],
        lookup: Option<&Lookup>,
        assertion: &mut Assertion<'_>,
    ) -> OperationResult<bool> {
        let tree = &assertion.tree;
        let comparisons = self
            .evaluate(assertion.scope, |scope| {
                compare_all(tree, candidates, scope)
            })
            .await?;

        let failure = if assertion.must_match {
            find_assert_failure(&comparisons, lookup)
        } else {
            find_error_failure(&comparisons, lookup)
        };
        if failure.is_none() {
            return Ok(true);
        }

        self.record_secrets(candidates);
        assertion.last_failure = failure;
        Ok(false)
    }

    /// Turns an assertion's last failure into the operation's error. If the failure is about a
    /// workload that lacks pods, or about one of its pods, the finding also says why it lacks them.
    async fn explain_failure(
        &mut self,
        failure: AssertionFailure,
        outcome: WaitOutcome,
    ) -> OperationError {
        let mut finding = match failure.error {
            OperationError::Failed(finding) => finding,
            OperationError::Broken(error) => return OperationError::Broken(error),
        };

        self.record_observation().await;
        let observation = &self.context.record.observation;
        if let Some(id) = &failure.object_id
            && let Some(workload) = find_workload(observation, id)
        {
            judge::append_workload_cause(&mut finding, observation, workload);
        }

        if outcome == WaitOutcome::ClusterIdle {
            finding.cause.push_str(
                "\nThe wait ended early, because nothing on this cluster could change it any more.",
            );
        }
        OperationError::Failed(finding)
    }
}

fn compare_all<'a>(
    tree: &Tree,
    candidates: &'a [Value],
    scope: &Scope,
) -> Result<Vec<Comparison<'a>>, EvaluationError> {
    let mut comparisons = Vec::new();
    for candidate in candidates {
        let differences = tree
            .differences(candidate, scope)
            .map_err(EvaluationError::NeedsCluster)?;
        comparisons.push((candidate, differences));
    }
    Ok(comparisons)
}

/// Says why an `assert` does not hold. `None` means that it holds, because a candidate matches.
fn find_assert_failure(
    comparisons: &[Comparison<'_>],
    lookup: Option<&Lookup>,
) -> Option<AssertionFailure> {
    if comparisons
        .iter()
        .any(|(_, differences)| differences.is_empty())
    {
        return None;
    }

    let Some(lookup) = lookup else {
        // A tree about bindings has exactly one candidate, which is null.
        let (_, differences) = &comparisons[0];
        let list = Difference::format_list(differences);
        let cause = format!("the tree does not hold:{list}");
        return Some(AssertionFailure::mismatch(cause));
    };
    let failure = match nearest_miss(comparisons) {
        Some((object, cause)) => AssertionFailure::mismatch(cause).for_object(object),
        None => AssertionFailure::mismatch(format!("there is no {lookup}")),
    };
    Some(failure)
}

/// Says why an `error` does not hold. `None` means that it holds, because every candidate is known
/// to differ from the tree.
fn find_error_failure(
    comparisons: &[Comparison<'_>],
    lookup: Option<&Lookup>,
) -> Option<AssertionFailure> {
    let matching: Vec<&Value> = comparisons
        .iter()
        .filter(|(_, differences)| differences.is_empty())
        .map(|(object, _)| *object)
        .collect();
    if let Some(first) = matching.first() {
        if lookup.is_none() {
            return Some(AssertionFailure::mismatch("the tree holds, and must not"));
        }
        let ids = abbreviated_list(matching.iter().copied().map(object_id));
        let cause = format!("this must not match, and does: {ids}");
        return Some(AssertionFailure::mismatch(cause).for_object(first));
    }

    // A candidate whose differences are all undecided may yet match.
    let (object, differences) = comparisons
        .iter()
        .find(|(_, differences)| differences.iter().all(|difference| difference.is_undecided))?;
    Some(AssertionFailure::mismatch(format!(
        "it can't be shown that {} does not match:{}",
        object_id(object),
        Difference::format_list(differences)
    )))
}

/// Returns the workload that has this ID, or that has a pod with this ID.
fn find_workload<'a>(observation: &'a Observation, id: &str) -> Option<&'a Workload> {
    observation.workloads.iter().find(|workload| {
        let mut pod_ids = workload
            .pods
            .iter()
            .map(|pod| Workload::format_id(&pod.metadata.namespace, Kind::Pod, &pod.metadata.name));
        workload.id == id || pod_ids.any(|pod_id| pod_id == id)
    })
}

/// Treats a bad request or an unknown kind as a mismatch, because the kind may be misspelt or may
/// still be installed. Any other error leaves no verdict.
fn classify_read_error(error: ApiError) -> OperationError {
    match error {
        ApiError::Status {
            code: 400 | 404,
            message,
            ..
        } => OperationError::mismatch(message),
        other => other.into(),
    }
}
