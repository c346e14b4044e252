//! Removes environment values and a Secret's data from a text that quotes an object, as the API server's refusals and kubectl do.
//!
//! It goes by shape, because such a value may never have been stored, and so may not be known.

use std::sync::LazyLock;

use regex::Regex;

use super::REDACTED;

/// All that stands before an environment value, in each notation.
static LEAD: LazyLock<Regex> = LazyLock::new(|| {
    let notations = [
        // JSON, also inside a JSON string.
        r#"\\*"name\\*":\s*\\*"[^"\n]*",[\s+-]*\\*"value\\*":\s*"#,
        // Go's structs, and diffs of them, whose context may not reach back to the name.
        r#"\\*"Value\\*":\s*"#,
        r#"(?:\{|\bName:\s*\\*"[^"\n]*",\s*|(?m:^)[+-]?[\t \u{a0}]*\t)Value:[ \t]*"#,
        // Go's maps.
        r"(?<map>\[name:\S+ value:)",
        // YAML.
        r"\bname: [^,\n]+, value: ",
        r"\bname: [^\n]+\n(?<indent>[+-]?[ \t]*)value: ",
    ];
    Regex::new(&notations.join("|")).expect("the pattern is constant")
});

pub fn without_environment_values(text: &str) -> String {
    let mut redacted = String::new();
    let mut rest = text;
    while let Some(lead) = LEAD.captures(rest) {
        let (before, value) = rest.split_at(lead.get_match().end());
        redacted += before;
        let (length, quote) = if let Some(indent) = lead.name("indent") {
            (length_of_yaml(value, indent.len()), "")
        } else if lead.name("map").is_some() {
            (length_before(value, &["] ", "]]", "\n"]), "")
        } else {
            length_of_literal(value)
        };
        if length > 2 * quote.len() {
            redacted += &format!("{quote}{REDACTED}{quote}");
            rest = &value[length..];
        } else {
            rest = value;
        }
    }
    redacted + rest
}

/// What stands before the first entry of a Secret's data in JSON, also inside a JSON string.
static DATA: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:data|stringData)\\*":\s*\{"#).expect("the pattern is constant")
});
/// What stands before the value of its next entry.
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(?:null)?,?\s*\\*"[\w.-]+\\*":\s*"#).expect("the pattern is constant")
});

/// A patch does not say its kind, so this takes any `data` in a text that speaks of a Secret.
pub fn without_secret_data(text: &str) -> String {
    let speaks_of_a_secret = ["Kind=Secret", "\"Secret\"", "\"Secret\\"]
        .iter()
        .any(|sign| text.contains(sign));
    let mut redacted = String::new();
    let mut rest = text;
    while let Some(lead) = DATA.find(rest).filter(|_| speaks_of_a_secret) {
        redacted += &rest[..lead.end()];
        rest = &rest[lead.end()..];
        while let Some(key) = KEY.find(rest) {
            let (length, quote) = length_of_literal(&rest[key.end()..]);
            redacted += key.as_str();
            if length > 0 {
                redacted += &format!("{quote}{REDACTED}{quote}");
            }
            rest = &rest[key.end() + length..];
        }
    }
    redacted + rest
}

/// The length of the literal with which `text` begins, and its quotation mark with any backslashes.
fn length_of_literal(text: &str) -> (usize, &str) {
    let escapes = text.len() - text.trim_start_matches('\\').len();
    if text[escapes..].starts_with('"') {
        // Each level of quoting doubles the backslashes, and adds one before a quotation mark.
        let is_closing = |at: &usize| {
            (*at - text[..*at].trim_end_matches('\\').len()) % (2 * escapes + 2) == escapes
        };
        let closing = text
            .match_indices('"')
            .skip(1)
            .map(|(at, _)| at)
            .find(is_closing);
        (closing.map_or(text.len(), |at| at + 1), &text[..=escapes])
    } else if text.starts_with('(') || text.starts_with("strings.Join(") {
        // A diff splits a long text over lines.
        (
            length_before(text, &["\t),\n", "\t}, \"\"),\n", "\t}, \"\\n\"),\n"]),
            "",
        )
    } else if let Some(inner) = text.strip_prefix('`') {
        (inner.find('`').map_or(text.len(), |at| at + 2), "`")
    } else if text.starts_with("null") {
        (0, "")
    } else {
        (length_before(text, &[",", "}", "\n"]), "")
    }
}

/// A value in YAML's block style goes on over the lines that are indented further than its key.
fn length_of_yaml(text: &str, indent: usize) -> usize {
    let is_further = |line: &&str| {
        let margin = line.len()
            - line
                .trim_start_matches(['+', '-'])
                .trim_start_matches(' ')
                .len();
        margin > indent || line.is_empty()
    };
    let mut lines = text.split('\n');
    let first = lines.next().unwrap_or_default().len();
    let length = first
        + lines
            .take_while(is_further)
            .map(|line| line.len() + 1)
            .sum::<usize>();
    text[..length].trim_end().len()
}

fn length_before(text: &str, endings: &[&str]) -> usize {
    let ends_here = |at: &usize| endings.iter().any(|ending| text[*at..].starts_with(ending));
    text.char_indices()
        .map(|(at, _)| at)
        .find(ends_here)
        .unwrap_or(text.len())
}
