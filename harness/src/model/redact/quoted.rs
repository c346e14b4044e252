//! Removes environment values and Secret data from a text that quotes an object, as kubectl's
//! output and the API server's refusals do.
//!
//! Values are recognized by the syntax around them. A refused object was never stored, so its
//! values may not be among the known secrets.

use std::sync::LazyLock;

use regex::Regex;

use super::REDACTED;

/// Matches the text that comes right before an environment value, in each notation.
static ENV_VALUE_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let notations = [
        // JSON, also inside a JSON string.
        r#"\\*"name\\*":\s*\\*"[^"\n]*",[\s+-]*\\*"value\\*":\s*"#,
        // Go structs, and diffs of them, whose context may not reach back to the name.
        r#"\\*"Value\\*":\s*"#,
        r#"(?:\{|\bName:\s*\\*"[^"\n]*",\s*|(?m:^)[+-]?[\t \u{a0}]*\t)Value:[ \t]*"#,
        // Go maps.
        r"(?<map>\[name:\S+ value:)",
        // YAML in flow style, and in block style.
        r"\bname: [^,\n]+, value: ",
        r"\bname: [^\n]+\n(?<indent>[+-]?[ \t]*)value: ",
    ];
    Regex::new(&notations.join("|")).expect("the pattern is constant")
});

/// Matches the text before the first entry of a Secret's data in JSON, also inside a JSON string.
static SECRET_DATA_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:data|stringData)\\*":\s*\{"#).expect("the pattern is constant")
});

/// Matches the text before the value of the next entry of a Secret's data. It also skips the
/// previous entry's value if that was `null`.
static SECRET_ENTRY_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(?:null)?,?\s*\\*"[\w.-]+\\*":\s*"#).expect("the pattern is constant")
});

/// A text that contains one of these is about a Secret.
const SECRET_KIND_MARKERS: [&str; 3] = ["Kind=Secret", "\"Secret\"", "\"Secret\\"];

/// Replaces each non-empty environment value in the text, and keeps the quotes around it.
pub fn redact_environment_values(text: &str) -> String {
    let mut redacted = String::new();
    let mut rest = text;
    while let Some(prefix) = ENV_VALUE_PREFIX.captures(rest) {
        let (before, after) = rest.split_at(prefix.get_match().end());
        redacted += before;
        rest = after;

        let value = if let Some(indent) = prefix.name("indent") {
            Literal::unquoted(yaml_value_length(rest, indent.len()))
        } else if prefix.name("map").is_some() {
            Literal::unquoted(length_before_any(rest, &["] ", "]]", "\n"]))
        } else {
            Literal::parse(rest)
        };
        if value.has_content() {
            redacted += &value.replacement();
            rest = &rest[value.length..];
        }
    }
    redacted + rest
}

/// Replaces the values under `data` and `stringData`. A patch does not state its kind, so this
/// applies to every such field in a text that mentions a Secret anywhere.
pub fn redact_secret_data(text: &str) -> String {
    let mentions_secret = SECRET_KIND_MARKERS
        .iter()
        .any(|marker| text.contains(marker));
    if !mentions_secret {
        return text.to_owned();
    }

    let mut redacted = String::new();
    let mut rest = text;
    while let Some(data_prefix) = SECRET_DATA_PREFIX.find(rest) {
        redacted += &rest[..data_prefix.end()];
        rest = &rest[data_prefix.end()..];

        while let Some(entry_prefix) = SECRET_ENTRY_PREFIX.find(rest) {
            redacted += entry_prefix.as_str();
            rest = &rest[entry_prefix.end()..];

            let value = Literal::parse(rest);
            if value.length > 0 {
                redacted += &value.replacement();
                rest = &rest[value.length..];
            }
        }
    }
    redacted + rest
}

/// The extent of the value at the start of a text.
struct Literal<'a> {
    /// The length in bytes, including the quotes. It is zero for `null`, which hides nothing.
    length: usize,
    /// The quotation mark with any backslashes that escape it, or empty if there is none.
    quote: &'a str,
}

impl<'a> Literal<'a> {
    fn unquoted(length: usize) -> Self {
        Self { length, quote: "" }
    }

    /// Measures the JSON or Go literal at the start of `text`. One that is never closed runs to the
    /// end of the text.
    fn parse(text: &'a str) -> Self {
        let backslashes = text.len() - text.trim_start_matches('\\').len();
        if text[backslashes..].starts_with('"') {
            Self {
                length: quoted_string_length(text, backslashes),
                quote: &text[..=backslashes],
            }
        } else if text.starts_with('(') || text.starts_with("strings.Join(") {
            // A Go diff splits a long string over several lines.
            let endings = ["\t),\n", "\t}, \"\"),\n", "\t}, \"\\n\"),\n"];
            Self::unquoted(length_before_any(text, &endings))
        } else if let Some(raw_string) = text.strip_prefix('`') {
            Self {
                length: raw_string.find('`').map_or(text.len(), |end| end + 2),
                quote: "`",
            }
        } else if text.starts_with("null") {
            Self::unquoted(0)
        } else {
            Self::unquoted(length_before_any(text, &[",", "}", "\n"]))
        }
    }

    /// Whether there is anything between the quotes.
    fn has_content(&self) -> bool {
        self.length > 2 * self.quote.len()
    }

    fn replacement(&self) -> String {
        let quote = self.quote;
        format!("{quote}{REDACTED}{quote}")
    }
}

/// The length of the double-quoted string at the start of `text`, whose opening quote comes after
/// `opening_backslashes` backslashes.
fn quoted_string_length(text: &str, opening_backslashes: usize) -> usize {
    // Each level of quoting doubles the backslashes, and adds one before a quotation mark. So the
    // closing quote has as many as the opening one, after any that belong to the content.
    let escaped_backslash_length = 2 * opening_backslashes + 2;
    for (index, _) in text.match_indices('"').skip(1) {
        let backslashes = index - text[..index].trim_end_matches('\\').len();
        if backslashes % escaped_backslash_length == opening_backslashes {
            return index + 1;
        }
    }
    text.len()
}

/// The length of a value in YAML's block style, which continues over the lines that are empty or
/// indented further than its key.
fn yaml_value_length(text: &str, key_indent: usize) -> usize {
    let mut lines = text.split('\n');
    let mut length = lines.next().unwrap_or_default().len();
    for line in lines {
        // The `+` or `-` of a diff counts as indentation.
        let content = line.trim_start_matches(['+', '-']).trim_start_matches(' ');
        let indent = line.len() - content.len();
        if indent <= key_indent && !line.is_empty() {
            break;
        }
        length += 1 + line.len();
    }
    text[..length].trim_end().len()
}

/// The length of `text` up to the first of the endings, or all of it if none occurs.
fn length_before_any(text: &str, endings: &[&str]) -> usize {
    for (index, _) in text.char_indices() {
        let rest = &text[index..];
        if endings.iter().any(|ending| rest.starts_with(ending)) {
            return index;
        }
    }
    text.len()
}
