//! Draws the workload-by-node picture as text.

use crate::model::judge::{Cell, PlacementTable};
use crate::model::plan::Reason;
use crate::util::text::{counted, joined};

const MAX_ROWS: usize = 30;
const MAX_COLUMNS: usize = 8;

/// The part of a picture that is shown.
pub struct Excerpt<'a> {
    pub headings: Vec<String>,
    /// Each workload's short name, and its cells with their words.
    pub rows: Vec<(&'a str, Vec<(&'a Cell, String)>)>,
    /// What was left out.
    pub footnotes: Vec<String>,
}

impl<'a> Excerpt<'a> {
    /// A picture that is too large keeps the rows and columns that findings point at.
    pub fn of(picture: &'a PlacementTable, most_rows: usize, most_columns: usize) -> Option<Self> {
        let rows = most_telling(picture.rows.len(), most_rows, |row| {
            picture.rows[row].1.iter().any(|cell| cell.has_finding)
        });
        let columns = most_telling(picture.columns.len(), most_columns, |column| {
            picture
                .rows
                .iter()
                .any(|(_, cells)| cells[column].has_finding)
        });
        let heading = |column: &usize| match &picture.columns[*column] {
            (name, 1) => name.clone(),
            (name, count) => format!("{name} ({count})"),
        };
        let row = |(id, cells): &'a (String, Vec<Cell>)| {
            let cells = columns.iter().map(|column| {
                (
                    &cells[*column],
                    cell(&cells[*column], picture.columns[*column].1),
                )
            });
            (short_name(id, picture), cells.collect())
        };
        let hidden = [
            (picture.rows.len() - rows.len(), "more workload"),
            (picture.columns.len() - columns.len(), "more column"),
        ];
        let footnotes = hidden.iter().filter(|(count, _)| *count > 0);
        (!rows.is_empty() && !columns.is_empty()).then(|| Self {
            headings: columns.iter().map(heading).collect(),
            rows: rows
                .iter()
                .map(|index| row(&picture.rows[*index]))
                .collect(),
            footnotes: footnotes
                .map(|(count, noun)| format!("… and {}", counted(*count, noun)))
                .collect(),
        })
    }
}

pub fn render(picture: &PlacementTable) -> Option<String> {
    let Excerpt {
        headings,
        rows,
        footnotes,
    } = Excerpt::of(picture, MAX_ROWS, MAX_COLUMNS)?;
    let mut lines: Vec<Vec<String>> =
        vec![std::iter::once(String::new()).chain(headings).collect()];
    for (name, cells) in rows {
        lines.push(
            std::iter::once(name.into())
                .chain(cells.into_iter().map(|(_, words)| words))
                .collect(),
        );
    }
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..lines[0].len()).map(width).collect();
    let padded = |line: &Vec<String>| {
        joined(
            line.iter()
                .zip(&widths)
                .map(|(text, width)| format!("{text:width$}")),
            "   ",
        )
    };
    Some(joined(
        lines
            .iter()
            .map(|line| padded(line).trim_end().to_owned())
            .chain(footnotes),
        "\n",
    ))
}

fn most_telling(count: usize, most: usize, has_finding: impl Fn(usize) -> bool) -> Vec<usize> {
    let mut kept: Vec<usize> = (0..count).collect();
    kept.sort_by_cached_key(|index| !has_finding(*index));
    kept.truncate(most);
    kept.sort_unstable();
    kept
}

/// The name alone, unless another workload has it too.
fn short_name<'a>(id: &'a str, picture: &PlacementTable) -> &'a str {
    let name = |id: &'_ str| id.rfind('/').map_or(0, |slash| slash + 1);
    let namesakes = picture
        .rows
        .iter()
        .filter(|(other, _)| other[name(other)..] == id[name(id)..])
        .count();
    if namesakes == 1 { &id[name(id)..] } else { id }
}

fn cell(cell: &Cell, nodes: usize) -> String {
    let word = |reason: &Reason| match reason {
        Reason::UntoleratedTaint => "taint",
        Reason::SelectorMismatch => "selector",
        Reason::AffinityMismatch => "affinity",
        Reason::AdmissionRefused => "refused",
        _ => "unschedulable",
    };
    let mark = match (cell.has_finding, cell.has_pod) {
        (true, _) => '✗',
        (false, true) => '●',
        (false, false) => '-',
    };
    match (cell.has_pod, cell.reasons.is_empty()) {
        (true, _) => format!("{mark} {nodes}/{nodes}"),
        (false, true) => format!("{mark} open"),
        (false, false) => format!("{mark} {}", joined(cell.reasons.iter().map(word), ", ")),
    }
}
