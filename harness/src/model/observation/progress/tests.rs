//! A cluster that looks quiet but is not, in each of the ways that would give a false verdict.

use std::time::Duration;

use super::*;
use crate::model::observation::builder::ObservationBuilder;

const FOR_A: &str = "nodeSelector: {pool: a}";

fn sketch(template: &str, pods: &[&str]) -> Objects {
    let nodes = "[{name: a, cpu: 2, labels: {pool: a}}, {name: b, taints: ['out:NoExecute']}]";
    let case = crate::load::case_from(&format!(
        "cluster: {{nodes: {nodes}}}\nsteps: {{expect: {{allocates: {{}}}}}}"
    ));
    ObservationBuilder::of(&case)
        .workload(Kind::DaemonSet, "w", template, pods)
        .objects
        .clone()
}

fn waiting(objects: &Objects) -> String {
    ProgressTracker::new(objects, Duration::from_secs(60))
        .progress()
        .waiting
        .unwrap_or_default()
}

fn set(objects: &mut Objects) -> &mut Controller {
    Arc::make_mut(objects.controllers.get_mut("w").unwrap())
}

#[test]
fn a_daemon_set_with_no_pods_is_settled_only_once_it_has_been_seen() {
    let mut objects = sketch("nodeSelector: {pool: none}", &[]);
    assert_eq!(waiting(&objects), "");
    set(&mut objects).status.observed_generation = 0;
    assert_eq!(
        waiting(&objects),
        "the controller manager to look at default/daemonset/w"
    );
}

#[test]
fn a_count_that_predates_a_node_change_is_not_believed() {
    assert_eq!(waiting(&sketch(FOR_A, &["a"])), "");
    assert!(waiting(&sketch(FOR_A, &[])).contains("to count the nodes"));
    assert!(waiting(&sketch(FOR_A, &["a", "b"])).contains("to remove a pod"));
}

#[test]
fn a_missing_pod_is_left_for_admission_to_explain() {
    let mut objects = sketch(FOR_A, &[]);
    set(&mut objects).status.desired_number_scheduled = 1;
    let progress = ProgressTracker::new(&objects, Duration::ZERO).progress();
    assert_eq!((progress.waiting, progress.missing_pods.len()), (None, 1));
}

#[test]
fn the_schedulers_refusal_is_believed_only_while_there_is_no_room() {
    let asking =
        |cpu| format!("{{{FOR_A}, containers: [{{resources: {{requests: {{cpu: '{cpu}'}}}}}}]}}");
    assert_eq!(waiting(&sketch(&asking(3), &["?a"])), "");
    assert!(waiting(&sketch(&asking(2), &["?a"])).contains("the scheduler to place"));
}

#[test]
fn an_eviction_is_waited_for_if_it_is_due_within_the_timeout() {
    let tolerating = |seconds| {
        format!("tolerations: [{{key: out, operator: Exists, tolerationSeconds: {seconds}}}]")
    };
    assert!(waiting(&sketch(&tolerating(5), &["a", "b"])).contains("the eviction"));
    assert_eq!(waiting(&sketch(&tolerating(300), &["a", "b"])), "");
}

#[test]
fn old_pods_and_orphans_are_waited_out() {
    let mut objects = sketch(FOR_A, &["a"]);
    set(&mut objects).spec.update_strategy.name = "RollingUpdate".into();
    assert!(waiting(&objects).contains("the rolling update"));
    objects.controllers.clear();
    assert!(waiting(&objects).contains("the garbage collector"));
}
