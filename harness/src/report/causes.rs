//! Groups a result's findings by their cause, so that people read each cause once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display};

use crate::k8s::taint::Toleration;
use crate::model::judge::Finding;
use crate::model::plan::Reason;
use crate::run::{CaseResult, NodeState};
use crate::util::text::{abbreviated_list, counted, joined};

const MAX_FAULTS: usize = 4;

type Nodes = BTreeMap<String, NodeState>;

/// Findings that have one cause. It is displayed as `Reason: message`.
pub struct Cause {
    /// The index of the first failure that has it.
    pub failure: usize,
    pub reason: Reason,
    /// The cause. Any further lines say what it affects.
    pub message: String,
    pub fix: Option<String>,
    /// The `file:line` of the Helm value that decides it, or of the values that lack it.
    pub location: Option<String>,
}

impl Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.reason, self.message)
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    /// The release and the path of a Helm value.
    Value(&'a str, &'a str),
    /// A workload that others wait for, and what is wrong with it.
    Workload(&'a str, &'a str),
    /// The findings of one failure that differ only in their node.
    Words(usize, &'a Option<String>, &'static str, &'a str),
}

/// Returns the causes of all of a result's failures, in the order of their first finding.
pub fn find_causes(result: &CaseResult) -> Vec<Cause> {
    let failures = result.failures.iter().enumerate();
    let findings: Vec<_> = failures
        .flat_map(|(index, failure)| failure.findings.iter().map(move |own| (index, own)))
        .collect();
    group(&result.nodes, &findings)
}

/// Groups only the findings whose messages differ in nothing but the node.
pub fn group_by_node(findings: &[Finding]) -> Vec<Cause> {
    let plain: Vec<Finding> = findings
        .iter()
        .map(|own| Finding {
            culprit: None,
            ..own.clone()
        })
        .collect();
    group(
        &Nodes::new(),
        &plain.iter().map(|own| (0, own)).collect::<Vec<_>>(),
    )
}

/// Groups findings, each of which has the index of its failure.
pub fn group(cluster: &Nodes, findings: &[(usize, &Finding)]) -> Vec<Cause> {
    let mut waiting: HashMap<Key, BTreeSet<&String>> = HashMap::new();
    for (_, finding) in findings {
        if let Some(culprit) = &finding.culprit {
            waiting
                .entry(Key::Workload(&culprit.workload, &culprit.fault))
                .or_default()
                .extend(&finding.workload);
        }
    }

    let mut groups: Vec<(usize, bool, Vec<&Finding>)> = Vec::new();
    let mut positions = HashMap::new();
    for &(failure, finding) in findings {
        let key = match (&finding.culprit, &finding.value) {
            (Some(_), Some(value)) => Key::Value(&value.release, &value.path),
            (Some(own), None) if waiting[&Key::Workload(&own.workload, &own.fault)].len() > 2 => {
                Key::Workload(&own.workload, &own.fault)
            }
            _ => Key::Words(failure, &finding.workload, finding.prefix, &finding.cause),
        };
        let has_culprit = !matches!(key, Key::Words(..));
        let position = *positions.entry(key).or_insert(groups.len());
        if position == groups.len() {
            groups.push((failure, has_culprit, Vec::new()));
        }
        groups[position].2.push(finding);
    }

    let pools = Pools::new(cluster);
    let describe = |(failure, has_culprit, findings): (usize, bool, Vec<&Finding>)| {
        // The culprit's own finding has the reason and the fix that fit the cause.
        let is_direct = |own: &&&Finding| {
            own.culprit.as_ref().map(|culprit| &culprit.workload) == own.workload.as_ref()
        };
        let first = findings
            .iter()
            .filter(|_| has_culprit)
            .find(is_direct)
            .unwrap_or(&findings[0]);
        Cause {
            failure,
            reason: first.reason,
            message: if has_culprit {
                describe_culprit(&pools, first, &findings)
            } else {
                describe_alike(&findings)
            },
            fix: describe_cure(&findings).or(first.fix.clone()),
            location: first
                .value
                .as_ref()
                .and_then(|own| own.location.clone().or(own.values_location.clone())),
        }
    };
    groups.into_iter().map(describe).collect()
}

fn describe_alike(findings: &[&Finding]) -> String {
    let mut seen = BTreeSet::new();
    let nodes = findings
        .iter()
        .filter_map(|own| own.node.as_ref())
        .filter(|node| seen.insert(*node));
    let nodes = abbreviated_list(nodes);
    findings[0].message_for(Some(nodes.as_str()).filter(|text| !text.is_empty()))
}

/// Names the value or the workload at fault, and then what happens on each set of pools.
fn describe_culprit(pools: &Pools, first: &Finding, findings: &[&Finding]) -> String {
    let culprits = || findings.iter().filter_map(|own| own.culprit.as_ref());
    let faults: BTreeSet<&String> = culprits().map(|own| &own.fault).collect();
    let at_fault: BTreeSet<&String> = culprits().map(|own| &own.workload).collect();
    let subject = first
        .value
        .as_ref()
        .map_or_else(|| joined(&at_fault, ", "), |value| value.describe());
    let mut message = format!(
        "{subject}: {}",
        joined(faults.iter().take(MAX_FAULTS), "; ")
    );
    if faults.len() > MAX_FAULTS {
        message += &format!("; and {} more", faults.len() - MAX_FAULTS);
    }

    let mut nodes_by_effect: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for finding in findings {
        let is_direct = finding
            .workload
            .as_ref()
            .is_some_and(|id| at_fault.contains(id));
        let effect = (
            !is_direct,
            finding.reason,
            finding.prefix,
            &finding.workload,
        );
        nodes_by_effect
            .entry(effect)
            .or_default()
            .extend(finding.node.as_deref());
    }
    let mut workloads_by_place: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for ((is_indirect, reason, prefix, workload), nodes) in nodes_by_effect {
        let place = if nodes.is_empty() {
            "no pod".into()
        } else {
            format!("{prefix} {}", pools.describe(&nodes))
        };
        workloads_by_place
            .entry((is_indirect, reason, place))
            .or_default()
            .extend(workload.as_deref());
    }
    for ((is_indirect, reason, place), workloads) in workloads_by_place {
        let reason = if reason == first.reason {
            String::new()
        } else {
            format!("{reason}: ")
        };
        message += &format!("\n  {reason}{place}");
        match workloads[..] {
            [] => {}
            [id] => message += &format!(": {id}"),
            _ => {
                message += &format!(
                    ": {}",
                    abbreviated_list(workloads.iter().map(|id| short_name(id)))
                )
            }
        }
        if is_indirect && !workloads.is_empty() {
            message += &format!(
                ", waiting for {}",
                abbreviated_list(at_fault.iter().map(|id| short_name(id)))
            );
        }
    }
    message
}

fn describe_cure(findings: &[&Finding]) -> Option<String> {
    let curable = findings
        .iter()
        .filter(|own| own.value.as_ref().is_some_and(|value| value.cure.is_some()));
    let added = curable.filter_map(|own| own.culprit.as_ref()?.toleration.clone());
    let entries: BTreeSet<String> = added
        .filter_map(|own| serde_json::from_value::<Toleration>(own).ok())
        .map(|own| own.to_string())
        .collect();
    (!entries.is_empty()).then(|| format!("Add to that list: {}", joined(entries, ", ")))
}

/// Returns a workload's name without its namespace and kind.
pub fn short_name(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

/// The groups that a cluster's nodes are in.
pub struct Pools<'a> {
    nodes: &'a Nodes,
    sizes: BTreeMap<&'a str, usize>,
}

impl<'a> Pools<'a> {
    pub fn new(nodes: &'a Nodes) -> Self {
        let mut sizes = BTreeMap::new();
        for node in nodes.values() {
            *sizes.entry(node.group.as_str()).or_default() += 1;
        }
        Self { nodes, sizes }
    }

    /// Returns a node's group, if that has other nodes too.
    pub fn shared_by(&self, node: &str) -> Option<&'a str> {
        let group = self.nodes.get(node)?.group.as_str();
        (self.sizes[group] > 1).then_some(group)
    }

    /// Names a set of nodes by their groups, as in `training (2 nodes), shared`.
    pub fn describe(&self, names: &BTreeSet<&str>) -> String {
        let mut pools: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for &name in names {
            let pool = self.nodes.get(name).map_or(name, |node| &node.group);
            pools.entry(pool).or_default().push(name);
        }
        abbreviated_list(pools.into_iter().map(|(pool, affected)| {
            match (&affected[..], self.sizes.get(pool)) {
                ([node], _) => node.to_string(),
                (_, Some(size)) if affected.len() < *size => {
                    format!("{pool} ({} of {size} nodes)", affected.len())
                }
                _ => format!("{pool} ({})", counted(affected.len(), "node")),
            }
        }))
    }
}
