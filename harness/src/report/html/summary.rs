//! The table at the top of `report.html`, with a row for each profile or variant.

use maud::{Markup, html};

use super::one_line_summary;
use crate::report::describe::outcome_label;
use crate::run::CaseResult;
use crate::util::text::{abbreviated_list, counted, joined};

/// Renders the table. Each result has the index by which its entry can be linked to.
pub fn render(results: &[(usize, &CaseResult)]) -> Markup {
    html! {
        div.wide {
            table.summary {
                tr { @for heading in ["", "Scenario", "Tested", "On", "Result"] { th scope="col" { (heading) } } }
                @for (index, result) in results {
                    @let label = outcome_label(result.outcome);
                    tr class=(label.to_lowercase()) {
                        td { b { (label) } }
                        td { a href={ "#result-" (index) } { (result.title()) } }
                        td { (describe_subject(result)) }
                        td { (describe_cluster(result)) }
                        td { (one_line_summary(result)) }
                    }
                }
            }
        }
    }
}

/// Names the charts that were installed, or else the workloads.
fn describe_subject(result: &CaseResult) -> String {
    if result.releases.is_empty() {
        return abbreviated_list(
            result
                .placements
                .keys()
                .map(|id| crate::report::causes::short_name(id)),
        );
    }
    abbreviated_list(
        result
            .releases
            .iter()
            .map(|release| format!("{} as {}", release.chart, release.id)),
    )
}

fn describe_cluster(result: &CaseResult) -> String {
    let nodes = (!result.nodes.is_empty()).then(|| counted(result.nodes.len(), "node"));
    let version = result
        .kubernetes
        .as_ref()
        .map(|version| format!("Kubernetes {version}"));
    joined(nodes.into_iter().chain(version), ", ")
}
