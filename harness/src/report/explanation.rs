//! The output of `landfall explain`, as text or as JSON: where each workload may land, and why not
//! elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::rc::Rc;

use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::causes::group_by_node;
use super::describe::indented;
use super::table;
use crate::k8s::objects::Kind;
use crate::k8s::placement::{PlacementRules, RulesCache};
use crate::model::judge::{self, Failure, PlacementTable};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Reason;
use crate::util::text::{abbreviated_list, counted, printable};

/// How many causes are shown for one workload.
const MAX_CAUSES: usize = 12;

/// The document that `--output json` prints.
#[derive(Serialize)]
struct JsonOutput<'a> {
    /// Each workload's [`Eligibility`], by its ID. Workloads with the same rules share one.
    workloads: BTreeMap<&'a str, Rc<Box<RawValue>>>,
}

/// The nodes that one workload may and may not land on.
#[derive(Default, Serialize)]
struct Eligibility<'a> {
    eligible: Vec<&'a str>,
    /// The other nodes, each with the reasons that keep the workload off it.
    #[serde(serialize_with = "serialize_as_map")]
    excluded: Vec<(&'a str, Vec<Reason>)>,
}

fn serialize_as_map<S: Serializer>(
    pairs: &[(&str, Vec<Reason>)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(node, reasons)| (node, reasons)))
}

/// Writes, for each workload, the nodes that it is eligible for and why the others are excluded.
pub fn write_json(observation: &Observation, output: impl Write) -> serde_json::Result<()> {
    let mut cache = RulesCache::new();
    let mut workloads = BTreeMap::new();
    for workload in &observation.workloads {
        let rules = workload.rules();
        let json = cache.get(&rules, || {
            to_raw_value(&find_eligibility(observation, &rules)).expect("it has only names")
        });
        workloads.insert(workload.id.as_str(), json);
    }
    serde_json::to_writer(output, &JsonOutput { workloads })
}

fn find_eligibility<'a>(observation: &'a Observation, rules: &PlacementRules) -> Eligibility<'a> {
    let mut eligibility = Eligibility::default();
    for (name, node) in &observation.objects.nodes {
        let blockers = rules.blockers(node);
        let reasons: BTreeSet<Reason> = blockers.iter().map(judge::blocker_reason).collect();
        if reasons.is_empty() {
            eligibility.eligible.push(name);
        } else {
            eligibility.excluded.push((name, Vec::from_iter(reasons)));
        }
    }
    eligibility
}

/// Renders the placement table, and points out each DaemonSet that wants no pods. With
/// `with_causes`, it also explains what keeps each workload off the nodes that it is not on.
pub fn render_text(observation: &Observation, with_causes: bool) -> String {
    let idle_daemon_sets: Vec<&Workload> = observation
        .workloads
        .iter()
        .filter(|workload| is_idle_daemon_set(observation, workload))
        .collect();

    // The table marks the cells that a failure is about, so the findings are wrapped in one.
    let findings = idle_daemon_sets
        .iter()
        .flat_map(|workload| judge::why_unplaced(observation, workload))
        .collect();
    let failure = Failure::for_step("explain", "", findings);
    let placement_table = PlacementTable::new(observation, &[failure]);

    let mut paragraphs = Vec::new();
    if let Some(table) = table::render(&placement_table) {
        paragraphs.push(table);
    }
    if !idle_daemon_sets.is_empty() {
        paragraphs.push(describe_idle_daemon_sets(&idle_daemon_sets));
    }
    if with_causes {
        for workload in &observation.workloads {
            paragraphs.push(describe_workload(observation, workload));
        }
    }
    printable(&paragraphs.join("\n\n"))
}

/// Whether `workload` is a DaemonSet that wants no pods, because no node is eligible for it.
fn is_idle_daemon_set(observation: &Observation, workload: &Workload) -> bool {
    if workload.kind != Kind::DaemonSet {
        return false;
    }
    let rules = workload.rules();
    let nodes = &observation.objects.nodes;
    !nodes.values().any(|node| rules.allows(node))
}

fn describe_idle_daemon_sets(daemon_sets: &[&Workload]) -> String {
    let count = daemon_sets.len();
    let subject = counted(count, "DaemonSet");
    let verb = if count == 1 { "wants" } else { "want" };
    let ids = abbreviated_list(daemon_sets.iter().map(|workload| &workload.id));
    format!("✗ {subject} {verb} no pods: {ids}")
}

/// Says how many nodes a workload is on, and what keeps it off the others.
fn describe_workload(observation: &Observation, workload: &Workload) -> String {
    let nodes: BTreeSet<&str> = workload
        .current_pods()
        .filter_map(|pod| pod.node())
        .collect();
    let mut text = format!("{} is on {}.", workload.id, counted(nodes.len(), "node"));

    let findings = judge::why_absent(observation, workload);
    for cause in group_by_node(&findings).iter().take(MAX_CAUSES) {
        text += &format!("\n{cause}");
        if let Some(fix) = &cause.fix {
            text += &format!("\n{}", indented(fix, "  "));
        }
    }
    text.trim_end().into()
}
