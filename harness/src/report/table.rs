//! Draws the workload-by-node picture as text.

use crate::judge::{Cell, Picture};
use crate::plan::Reason;
use crate::text::{counted, joined};

const MAX_ROWS: usize = 30;
const MAX_COLUMNS: usize = 8;

/// A picture that is too large keeps the rows and columns that findings point at.
pub fn render(picture: &Picture) -> Option<String> {
    if picture.rows.is_empty() || picture.columns.is_empty() {
        return None;
    }
    let rows =
        most_telling(picture.rows.len(), MAX_ROWS, |row| picture.rows[row].1.iter().any(|cell| cell.is_at_fault));
    let columns = most_telling(picture.columns.len(), MAX_COLUMNS, |column| {
        picture.rows.iter().any(|(_, cells)| cells[column].is_at_fault)
    });
    let heading = |column: &usize| match &picture.columns[*column] {
        (name, 1) => name.clone(),
        (name, count) => format!("{name} ({count})"),
    };
    let mut lines: Vec<Vec<String>> = vec![std::iter::once(String::new()).chain(columns.iter().map(heading)).collect()];
    for (id, cells) in rows.iter().map(|row| &picture.rows[*row]) {
        let cells = columns.iter().map(|column| cell(&cells[*column], picture.columns[*column].1));
        lines.push(std::iter::once(short_name(id, picture).into()).chain(cells).collect());
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..=columns.len()).map(width).collect();
    let padded =
        |line: &Vec<String>| joined(line.iter().zip(&widths).map(|(text, width)| format!("{text:width$}")), "   ");
    let mut text = joined(lines.iter().map(|line| padded(line).trim_end().to_owned()), "\n");
    for (hidden, noun) in
        [(picture.rows.len() - rows.len(), "more workload"), (picture.columns.len() - columns.len(), "more column")]
    {
        text.extend((hidden > 0).then(|| format!("\n… and {}", counted(hidden, noun))));
    }
    Some(text)
}

fn most_telling(count: usize, most: usize, is_at_fault: impl Fn(usize) -> bool) -> Vec<usize> {
    let mut kept: Vec<usize> = (0..count).collect();
    kept.sort_by_cached_key(|index| !is_at_fault(*index));
    kept.truncate(most);
    kept.sort_unstable();
    kept
}

/// The name alone, unless another workload has it too.
fn short_name<'a>(id: &'a str, picture: &Picture) -> &'a str {
    let name = |id: &'_ str| id.rfind('/').map_or(0, |slash| slash + 1);
    let namesakes = picture.rows.iter().filter(|(other, _)| other[name(other)..] == id[name(id)..]).count();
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
    let mark = match (cell.is_at_fault, cell.has_pod) {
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
