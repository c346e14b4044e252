//! Draws the workload-by-node placement table as text, and chooses the part of a large table that
//! is worth showing. The HTML report shows such an [`Excerpt`] too.

use crate::k8s::capacity::format_amount;
use crate::k8s::quantity::Quantity;
use crate::model::judge::{Cell, PlacementTable};
use crate::model::plan::Reason;
use crate::util::text::{counted, joined};

const MAX_ROWS: usize = 30;
const MAX_COLUMNS: usize = 8;
pub const RESOURCES_HEADING: &str = "each node offers";
const COLUMN_SEPARATOR: &str = "   ";

/// The part of a placement table that is shown, with the text of each cell.
pub struct Excerpt<'a> {
    pub headings: Vec<String>,
    pub rows: Vec<Row<'a>>,
    /// Each resource, with how much one node has under each heading.
    pub resources: Vec<(&'a str, Vec<String>)>,
    /// Lines that count the rows and columns that were left out.
    pub footnotes: Vec<String>,
}

/// One workload in an [`Excerpt`].
pub struct Row<'a> {
    /// The workload's name, or its full ID if the name is ambiguous.
    pub name: &'a str,
    /// A cell for each heading, with its text.
    pub cells: Vec<(&'a Cell, String)>,
}

impl<'a> Excerpt<'a> {
    /// Cuts `table` down to the given size, preferring the rows and columns that findings point at.
    /// Returns `None` if there are no rows or no columns.
    pub fn from_table(
        table: &'a PlacementTable,
        max_rows: usize,
        max_columns: usize,
    ) -> Option<Self> {
        let rows = choose_indices(table.rows.len(), max_rows, |row| {
            let (_, cells) = &table.rows[row];
            cells.iter().any(|cell| cell.has_finding)
        });
        let columns = choose_indices(table.columns.len(), max_columns, |column| {
            let mut cells = table.rows.iter().map(|(_, cells)| &cells[column]);
            cells.any(|cell| cell.has_finding)
        });
        let mut resources = Vec::new();
        for (name, amounts) in table.resources.iter().take(max_rows) {
            let texts = columns
                .iter()
                .map(|&column| amount_text(name, amounts[column]));
            resources.push((name.as_str(), texts.collect()));
        }
        if (rows.is_empty() && resources.is_empty()) || columns.is_empty() {
            return None;
        }

        let mut footnotes = Vec::new();
        let omitted = [
            (
                table.rows.len() - rows.len() + table.omitted_rows.len(),
                "more workload",
            ),
            (table.resources.len() - resources.len(), "more resource"),
            (table.columns.len() - columns.len(), "more column"),
        ];
        for (count, noun) in omitted {
            if count > 0 {
                footnotes.push(format!("… and {}", counted(count, noun)));
            }
        }

        Some(Self {
            headings: columns
                .iter()
                .map(|&column| column_heading(table, column))
                .collect(),
            rows: rows
                .iter()
                .map(|&row| Row::new(table, row, &columns))
                .collect(),
            resources,
            footnotes,
        })
    }
}

impl<'a> Row<'a> {
    /// Takes the given `columns` of the table's row at `index`.
    fn new(table: &'a PlacementTable, index: usize, columns: &[usize]) -> Self {
        let (id, all_cells) = &table.rows[index];
        let mut cells = Vec::new();
        for &column in columns {
            let cell = &all_cells[column];
            let (_, node_count) = &table.columns[column];
            cells.push((cell, cell_text(cell, *node_count)));
        }
        Self {
            name: short_name(id, table),
            cells,
        }
    }
}

/// Draws the table with aligned columns. Returns `None` if it has no workloads or no nodes.
pub fn render(table: &PlacementTable) -> Option<String> {
    let excerpt = Excerpt::from_table(table, MAX_ROWS, MAX_COLUMNS)?;

    let mut header = vec![String::new()];
    header.extend(excerpt.headings);
    let mut grid = vec![header];
    for row in excerpt.rows {
        let mut texts = vec![row.name.to_owned()];
        texts.extend(row.cells.into_iter().map(|(_, text)| text));
        grid.push(texts);
    }
    if !excerpt.resources.is_empty() {
        grid.push(vec![RESOURCES_HEADING.into()]);
    }
    for (name, amounts) in excerpt.resources {
        grid.push([vec![format!("  {name}")], amounts].concat());
    }

    let mut lines = align_columns(&grid);
    lines.extend(excerpt.footnotes);
    Some(lines.join("\n"))
}

/// Formats each row of `grid` as a line, padding each text to the width of its column.
fn align_columns(grid: &[Vec<String>]) -> Vec<String> {
    let mut widths: Vec<usize> = vec![0; grid[0].len()];
    for row in grid {
        for (width, text) in widths.iter_mut().zip(row) {
            *width = text.chars().count().max(*width);
        }
    }

    let mut lines = Vec::new();
    for row in grid {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(text, &width)| format!("{text:width$}"));
        lines.push(joined(padded, COLUMN_SEPARATOR).trim_end().to_owned());
    }
    lines
}

/// Chooses at most `max` of the indices below `count`, preferring those that have a finding. They
/// are returned in ascending order.
fn choose_indices(count: usize, max: usize, has_finding: impl Fn(usize) -> bool) -> Vec<usize> {
    let mut indices: Vec<usize> = (0..count).collect();
    indices.sort_by_cached_key(|&index| !has_finding(index));
    indices.truncate(max);
    indices.sort_unstable();
    indices
}

fn column_heading(table: &PlacementTable, column: usize) -> String {
    let (name, node_count) = &table.columns[column];
    if *node_count == 1 {
        name.clone()
    } else {
        format!("{name} ({node_count})")
    }
}

/// Returns the workload's name, or its full `id` if another workload in the table has that name.
fn short_name<'a>(id: &'a str, table: &PlacementTable) -> &'a str {
    let name = workload_name(id);
    let ids = table
        .rows
        .iter()
        .map(|(id, _)| id)
        .chain(&table.omitted_rows);
    let same_name_count = ids.filter(|other| workload_name(other) == name).count();
    if same_name_count == 1 { name } else { id }
}

/// Returns the last part of `NAMESPACE/KIND/NAME`.
fn workload_name(id: &str) -> &str {
    id.rsplit_once('/').map_or(id, |(_, name)| name)
}

/// Formats a cell as a mark, followed by its number of pods or by why it has none.
fn cell_text(cell: &Cell, node_count: usize) -> String {
    let mark = if cell.has_finding {
        '✗'
    } else if cell.has_pod {
        '●'
    } else {
        '-'
    };

    if cell.has_pod {
        format!("{mark} {node_count}/{node_count}")
    } else if cell.reasons.is_empty() {
        format!("{mark} open")
    } else {
        let reasons = joined(cell.reasons.iter().map(reason_label), ", ");
        format!("{mark} {reasons}")
    }
}

fn amount_text(resource: &str, amount: Quantity) -> String {
    if amount == Quantity::default() {
        "-".into()
    } else {
        format_amount(resource, amount)
    }
}

fn reason_label(reason: &Reason) -> &'static str {
    match reason {
        Reason::UntoleratedTaint => "taint",
        Reason::SelectorMismatch => "selector",
        Reason::AffinityMismatch => "affinity",
        Reason::AdmissionRefused => "refused",
        _ => "unschedulable",
    }
}
