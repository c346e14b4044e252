//! Tests clusters that look quiet but have not settled, in each way that would give a false
//! verdict.

use std::sync::Arc;
use std::time::Duration;

use super::ProgressTracker;
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Objects};
use crate::load::case_from;
use crate::model::observation::builder::ObservationBuilder;

const SELECTS_NODE_A: &str = "nodeSelector: {pool: a}";

/// Builds a cluster with the nodes `a` and `b`, and a DaemonSet `w` with the given pods.
fn build_cluster(template: &str, pods: &[&str]) -> Objects {
    let nodes = "[{name: a, cpu: 2, labels: {pool: a}}, {name: b, taints: ['out:NoExecute']}]";
    let case = case_from(&format!(
        "cluster: {{nodes: {nodes}}}\nsteps: {{expect: {{allocates: {{}}}}}}"
    ));
    let mut builder = ObservationBuilder::from_case(&case);
    builder.add_workload(Kind::DaemonSet, "w", template, pods);
    builder.objects
}

/// Returns what the cluster is waiting for, or an empty string if it is waiting for nothing.
fn waiting_for(objects: &Objects) -> String {
    let progress = ProgressTracker::new(objects, Duration::from_secs(60)).progress();
    progress.waiting.unwrap_or_default()
}

fn daemon_set_mut(objects: &mut Objects) -> &mut Controller {
    Arc::make_mut(objects.controllers.get_mut("w").unwrap())
}

#[test]
fn daemon_set_without_pods_is_settled_only_once_observed() {
    let mut objects = build_cluster("nodeSelector: {pool: none}", &[]);
    assert_eq!(waiting_for(&objects), "");

    daemon_set_mut(&mut objects).status.observed_generation = 0;
    assert_eq!(
        waiting_for(&objects),
        "the controller manager to look at default/daemonset/w"
    );
}

#[test]
fn status_that_predates_node_change_is_not_believed() {
    let up_to_date = build_cluster(SELECTS_NODE_A, &["a"]);
    assert_eq!(waiting_for(&up_to_date), "");

    let too_few_pods = build_cluster(SELECTS_NODE_A, &[]);
    assert!(waiting_for(&too_few_pods).contains("to count the nodes"));

    let too_many_pods = build_cluster(SELECTS_NODE_A, &["a", "b"]);
    assert!(waiting_for(&too_many_pods).contains("to remove a pod"));
}

#[test]
fn missing_pod_is_left_for_admission_to_explain() {
    let mut objects = build_cluster(SELECTS_NODE_A, &[]);
    daemon_set_mut(&mut objects).status.desired_number_scheduled = 1;

    let progress = ProgressTracker::new(&objects, Duration::ZERO).progress();
    assert_eq!(progress.waiting, None);
    assert_eq!(progress.missing_pods.len(), 1);
}

#[test]
fn unschedulable_condition_is_believed_only_while_node_lacks_capacity() {
    let requesting_cpus = |cpus: u32| {
        let container = format!("{{resources: {{requests: {{cpu: '{cpus}'}}}}}}");
        let template = format!("{{{SELECTS_NODE_A}, containers: [{container}]}}");
        build_cluster(&template, &["?a"])
    };
    assert_eq!(waiting_for(&requesting_cpus(3)), "");
    assert!(waiting_for(&requesting_cpus(2)).contains("the scheduler to place"));
}

#[test]
fn eviction_is_waited_for_only_if_it_happens_within_timeout() {
    let tolerating_for = |seconds: u32| {
        let template =
            format!("tolerations: [{{key: out, operator: Exists, tolerationSeconds: {seconds}}}]");
        build_cluster(&template, &["a", "b"])
    };
    assert!(waiting_for(&tolerating_for(5)).contains("the eviction"));
    assert_eq!(waiting_for(&tolerating_for(300)), "");
}

#[test]
fn outdated_and_orphaned_pods_are_waited_for() {
    let mut objects = build_cluster(SELECTS_NODE_A, &["a"]);
    daemon_set_mut(&mut objects).spec.update_strategy.name = "RollingUpdate".into();
    assert!(waiting_for(&objects).contains("the rolling update"));

    objects.controllers.clear();
    assert!(waiting_for(&objects).contains("the garbage collector"));
}

#[test]
fn eviction_loop_holds_while_its_next_pod_is_with_the_scheduler() {
    let with_replacement = |is_refused: bool| {
        let case = case_from(
            "cluster: {nodes: [{name: b, taints: ['out:NoExecute']}]}\n\
             steps: {expect: {allocates: {}}}",
        );
        let template =
            "tolerations: [{key: out, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]";
        let mut builder = ObservationBuilder::from_case(&case);
        builder.add_workload(Kind::ReplicationController, "w", template, &["b", "?"]);
        let mut objects = builder.objects;
        Arc::make_mut(objects.controllers.get_mut("w").unwrap())
            .spec
            .replicas = Some(1);

        let evicted = objects.pods.get_mut("w-0").unwrap();
        let condition = &mut Arc::make_mut(evicted).status.conditions[0];
        condition.name = "DisruptionTarget".into();
        condition.reason = "DeletionByTaintManager".into();
        objects.lost_pods.record(None, evicted);
        if !is_refused {
            let replacement = Arc::make_mut(objects.pods.get_mut("w-1").unwrap());
            replacement.status.conditions.clear();
        }
        objects
    };
    assert_eq!(waiting_for(&with_replacement(false)), "");
    assert_ne!(waiting_for(&with_replacement(true)), "");
}
