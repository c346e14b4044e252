//! `scheduled`, `notScheduled` and `everythingScheduled`.

use std::collections::HashSet;

use super::Finding;
use super::causes::Subject;
use crate::k8s::objects::{Kind, Node, is_condition_true};
use crate::k8s::pod::Pod;
use crate::model::observation::{Observation, Unmatched, Workload};
use crate::model::plan::{NodeItem, NodeSet, Reason, Set, WorkloadItem, WorkloadSet};
use crate::util::text::{counted, joined};

const NO_POD: &str = "no pod on";

/// Judges each of the workloads against its nodes.
pub fn for_each(
    observation: &Observation,
    workloads: &WorkloadSet,
    nodes: &NodeSet,
    judge: impl Fn(&Subject, &[&Node]) -> Vec<Finding>,
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    let workloads = observation
        .workloads_in(workloads)
        .map_err(|mut unmatched| {
            if !nodes
                .of
                .iter()
                .chain(&nodes.except)
                .any(|item| *item == NodeItem::Selected)
            {
                unmatched.extend(observation.nodes_in(nodes).err().into_iter().flatten());
            }
            unmatched
        })?;
    let neighbours = observation.objects.pods_by_node();
    let each = workloads
        .iter()
        .zip(observation.nodes_for(nodes, &workloads)?)
        .flat_map(|(workload, nodes)| {
            judge(&Subject::new(observation, workload, &neighbours), &nodes)
                .into_iter()
                .map(|finding| finding.of(&workload.id))
        });
    Ok(each.collect())
}

pub fn everything_scheduled(
    observation: &Observation,
    except: &[WorkloadItem],
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    Ok(applied(observation, except)?
        .into_iter()
        .flat_map(|workload| why_unplaced(observation, workload))
        .collect())
}

/// The workloads that the case applied, of which there must be one.
pub fn applied<'a>(
    observation: &'a Observation,
    except: &[WorkloadItem],
) -> Result<Vec<&'a Workload>, Vec<Unmatched>> {
    observation.nodes_in(&Set::of(NodeItem::Name("all".into())))?;
    let anything = "*/*".parse().map(WorkloadItem::Name);
    let mut workloads = observation.workloads_in(&Set {
        of: anything.into_iter().collect(),
        except: except.to_vec(),
    })?;
    workloads.retain(|workload| {
        !observation
            .inventory
            .preexisting_workloads
            .contains(&workload.id)
    });
    let none = || Unmatched {
        reason: Reason::NoSuchWorkload,
        name: "*/*".into(),
        message: "the scenario has applied no workload".into(),
    };
    if workloads.is_empty() {
        Err(vec![none()])
    } else {
        Ok(workloads)
    }
}

/// Why a workload lacks pods that it wants.
pub fn why_unplaced(observation: &Observation, workload: &Workload) -> Vec<Finding> {
    let (neighbours, nodes): (_, Vec<&Node>) = (
        observation.objects.pods_by_node(),
        observation
            .objects
            .nodes
            .values()
            .map(|node| &**node)
            .collect(),
    );
    Subject::new(observation, workload, &neighbours)
        .scheduled_anywhere(&nodes)
        .into_iter()
        .map(|finding| finding.of(&workload.id))
        .collect()
}

/// Why a workload's pods, which have a node, don't get to their end.
pub fn why_unfinished(observation: &Observation, workload: &Workload) -> Option<Finding> {
    let is_broken = observation
        .behaviour(&workload.template, Some(workload))
        .is_broken();
    let pod = workload
        .pods
        .iter()
        .find(|pod| pod.node().is_some() && (is_broken || pod.is_waiting_in_vain()))?;
    let finding = unready([&**pod].into_iter())
        .unwrap_or(Finding::new(Reason::NotReady, "its pod has failed"));
    Some(finding.of(&workload.id).at("not finished on", pod.node()?))
}

/// What keeps a workload from each node that has none of its pods, those that it comes closest to first.
pub fn why_absent(observation: &Observation, workload: &Workload) -> Vec<Finding> {
    let neighbours = observation.objects.pods_by_node();
    let subject = Subject::new(observation, workload, &neighbours);
    let absences = observation
        .objects
        .nodes
        .values()
        .filter(|node| !subject.is_on(node));
    let mut each: Vec<Vec<Finding>> = absences
        .map(|node| {
            subject
                .keeping_away(node)
                .into_iter()
                .map(|cause| cause.at(NO_POD, &node.metadata.name))
                .collect()
        })
        .collect();
    each.sort_by_key(Vec::len);
    each.concat()
}

impl Subject<'_> {
    pub fn scheduled(&self, nodes: &[&Node], only: bool, ready: bool) -> Vec<Finding> {
        let named: HashSet<&str> = nodes
            .iter()
            .map(|node| node.metadata.name.as_str())
            .collect();
        let others = self.observation.objects.nodes.values().map(|node| &**node);
        let strayed: Vec<&Node> = others
            .filter(|node| !named.contains(node.metadata.name.as_str()) && self.is_on(node))
            .collect();
        let mut findings = match self.workload.kind {
            Kind::DaemonSet => nodes
                .iter()
                .filter(|node| !self.is_on(node))
                .flat_map(|node| self.absent_from(node))
                .collect(),
            // Its set is `selected`. A DaemonSet may select no node, but replicas have to go somewhere.
            _ if nodes.is_empty() => {
                let all: Vec<&Node> = self
                    .observation
                    .objects
                    .nodes
                    .values()
                    .map(|node| &**node)
                    .collect();
                self.unplaced_replicas(&self.nearest(&all), false)
            }
            _ => self.unplaced_replicas(nodes, !strayed.is_empty()),
        };
        // Where nothing kept a replica from the nodes, having gone elsewhere is the whole story.
        let chose_elsewhere = self.workload.kind != Kind::DaemonSet
            && nodes.iter().any(|node| self.rules.allows(node));
        if only || chose_elsewhere {
            findings.extend(
                strayed
                    .iter()
                    .map(|node| self.unexpected(node, "a pod is on")),
            );
        }
        if ready {
            findings.extend(nodes.iter().filter_map(|node| {
                Some(unready(self.pods_on(node))?.at("not Ready on", &node.metadata.name))
            }));
        }
        findings
    }

    pub fn not_scheduled(&self, nodes: &[&Node], because: Option<Reason>) -> Vec<Finding> {
        nodes
            .iter()
            .filter_map(|node| self.not_kept_from(node, because))
            .collect()
    }

    pub fn scheduled_anywhere(&self, nodes: &[&Node]) -> Vec<Finding> {
        let allowed: Vec<&Node> = nodes
            .iter()
            .copied()
            .filter(|node| self.rules.allows(node) || self.is_on(node))
            .collect();
        self.scheduled(
            &if allowed.is_empty() {
                self.nearest(nodes)
            } else {
                allowed
            },
            false,
            false,
        )
    }

    fn not_kept_from(&self, node: &Node, because: Option<Reason>) -> Option<Finding> {
        let name = &node.metadata.name;
        if self.is_on(node) {
            return Some(self.unexpected(node, "a pod is on"));
        }
        let causes = self.keeping_away(node);
        let is_open = self.rules.allows(node);
        match because {
            // These two keep away even a pod that is aimed at the node.
            Some(wanted @ (Reason::Unschedulable | Reason::AdmissionRefused))
                if causes.iter().any(|cause| cause.reason == wanted) =>
            {
                None
            }
            _ if self.pod_aimed_at(node).is_some() => {
                Some(self.unexpected(node, "a pod is aimed at"))
            }
            Some(wanted) if causes.iter().any(|cause| cause.reason == wanted) => None,
            Some(wanted) if !causes.is_empty() => {
                let found = joined(
                    causes
                        .iter()
                        .map(|cause| format!("{} ({})", cause.reason, cause.cause)),
                    ", ",
                );
                Some(
                    Finding::new(
                        Reason::OtherReason,
                        format!("not by {wanted}, but by {found}"),
                    )
                    .at("kept off", name),
                )
            }
            None if !is_open => None,
            _ => Some(
                self.letting_in(Reason::Eligible, node)
                    .at("a pod could land on", name),
            ),
        }
    }

    fn unexpected(&self, node: &Node, lead: &'static str) -> Finding {
        self.letting_in(Reason::UnexpectedPod, node)
            .at(lead, &node.metadata.name)
    }

    fn absent_from(&self, node: &Node) -> Vec<Finding> {
        let mut causes = self.keeping_away(node);
        if causes.is_empty() {
            causes.push(Finding::new(
                Reason::Unschedulable,
                "its controller has made none, though the node is open to it",
            ));
        }
        causes
            .into_iter()
            .map(|cause| cause.at(NO_POD, &node.metadata.name))
            .collect()
    }

    /// Why a workload that is not a DaemonSet lacks some of its pods among the nodes.
    fn unplaced_replicas(&self, nodes: &[&Node], has_strayed: bool) -> Vec<Finding> {
        let (have, wanted) = (
            self.workload.current_pods().count(),
            self.workload.wanted_pods,
        );
        let is_open = |node: &&Node| {
            self.keeping_away(node)
                .iter()
                .all(|cause| !cause.reason.is_a_rule())
        };
        let open: Vec<&Node> = nodes.iter().copied().filter(is_open).collect();
        let mut findings: Vec<Finding> = match (self.homeless_pod().is_some(), open.is_empty()) {
            (true, false) => open
                .iter()
                .flat_map(|node| self.absent_from(node))
                .collect(),
            (is_homeless, true) if is_homeless || has_strayed => nodes
                .iter()
                .flat_map(|node| self.absent_from(node))
                .collect(),
            _ => vec![],
        };
        // Old pods may make up the number while the new ones are refused.
        findings.extend(self.refused());
        if findings.is_empty() && have < wanted.max(1) {
            let status = self
                .observation
                .objects
                .controllers
                .get(&self.workload.meta.uid)
                .map(|own| &own.status);
            let has_failed = status
                .is_some_and(|status| is_condition_true(&status.conditions, "Failed"))
                || self
                    .workload
                    .pods
                    .iter()
                    .any(|pod| pod.status.phase == "Failed");
            findings.push(match (wanted, self.workload.pods.first()) {
                _ if has_failed => Finding::new(Reason::NotReady, "its pod has failed"),
                (0, None) => Finding::new(
                    Reason::NoPodsWanted,
                    "it is scaled to zero, paused or suspended",
                ),
                _ => Finding::new(
                    Reason::NotReady,
                    format!("it has {have} of {}", counted(wanted.max(1), "pod")),
                ),
            });
        }
        findings
    }

    /// The nodes that it comes closest to reaching: those that it selects, or else those with the fewest blockers.
    fn nearest<'n>(&self, nodes: &[&'n Node]) -> Vec<&'n Node> {
        let distance = |node: &Node| {
            if self.rules.selects(node) {
                0
            } else {
                self.rules.blockers(node).len()
            }
        };
        let least = nodes.iter().map(|node| distance(node)).min();
        nodes
            .iter()
            .copied()
            .filter(|node| Some(distance(node)) == least)
            .collect()
    }
}

pub fn unready<'a>(mut pods: impl Iterator<Item = &'a Pod>) -> Option<Finding> {
    let pod = pods.find(|pod| !pod.is_ready() && !pod.has_ended())?;
    if let Some((_, cause)) = pod.stuck_container() {
        return Some(Finding::new(Reason::NotReady, cause));
    }
    let detail = pod
        .condition("Ready")
        .map(|condition| condition.message.as_str())
        .filter(|message| !message.is_empty());
    Some(Finding::new(
        Reason::NotReady,
        detail.map_or_else(|| format!("its pod is {}", pod.status.phase), String::from),
    ))
}
