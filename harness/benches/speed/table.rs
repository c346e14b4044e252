//! Summarises measurements, and prints them as the rows of a Markdown table.

pub fn print_header() {
    println!("| Work | Landfall | Baseline | Ratio |\n|---|---|---|---|");
}

/// Prints Landfall's figure for `work`, the baseline's figure and their ratio.
pub fn print_row(work: &str, landfall: f64, baseline_name: &str, baseline: f64, unit: &str) {
    println!(
        "| {work} | {} | {baseline_name}: {} | {:.2} |",
        format_figure(landfall, unit),
        format_figure(baseline, unit),
        landfall / baseline
    );
}

/// Formats a value with as many decimals as it takes to show three significant digits.
fn format_figure(value: f64, unit: &str) -> String {
    let magnitude = value.log10().floor() as i32;
    let decimals = (2 - magnitude).max(0) as usize;
    format!("{value:.decimals$} {unit}")
}

/// Returns the middle value. Of an even number of values, it returns the higher middle one.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
