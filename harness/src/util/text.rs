//! String helpers for messages: lists, plurals, spelling suggestions, globs and escaping.

use std::fmt::Display;

/// How many items [`abbreviated_list`] shows before it counts the rest.
const MAX_LISTED_ITEMS: usize = 8;
/// No real name is longer than this, and computing an edit distance takes quadratic time.
const MAX_MISSPELLING_BYTES: usize = 512;
const MAX_SLUG_CHARS: usize = 100;

/// Formats a list like `a, b, c and 4 more`, so that it stays readable on a large cluster.
pub fn abbreviated_list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = joined(items.by_ref().take(MAX_LISTED_ITEMS), ", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Formats `items` with `separator` between them.
pub fn joined<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let texts: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(separator)
}

/// Formats a count with its noun, such as `1 pod` or `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    let plural_suffix = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural_suffix}")
}

/// Returns the candidate that `word` is most likely a misspelling of, if any is close enough.
/// Case is ignored.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_MISSPELLING_BYTES {
        return None;
    }

    let word = word.to_lowercase();
    let max_distance = (word.len() / 3).clamp(1, 3);
    let distance_to = |candidate: &str| strsim::osa_distance(&word, &candidate.to_lowercase());
    candidates
        .into_iter()
        .map(|candidate| (distance_to(candidate), candidate))
        .filter(|(distance, _)| *distance <= max_distance)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Returns a hint for an unknown `word`: ``did you mean `x`?`` if a candidate is close, or else a
/// list of all candidates.
pub fn suggestion(word: &str, candidates: &[&str]) -> String {
    match nearest(word, candidates.iter().copied()) {
        Some(candidate) => format!("did you mean `{candidate}`?"),
        None => format!("expected one of: {}", candidates.join(", ")),
    }
}

/// Whether all of `text` matches `pattern`, in which `*` stands for any run of characters.
pub fn matches_glob(pattern: &str, text: &str) -> bool {
    let mut literals = pattern.split('*');

    let prefix = literals.next().unwrap_or_default();
    let Some(mut rest) = text.strip_prefix(prefix) else {
        return false;
    };
    let Some(suffix) = literals.next_back() else {
        // The pattern has no `*`, so the prefix must be the entire text.
        return rest.is_empty();
    };

    for literal in literals {
        let Some((_, after)) = rest.split_once(literal) else {
            return false;
        };
        rest = after;
    }
    rest.ends_with(suffix)
}

/// Turns text into a safe file name of bounded length.
pub fn slug(text: &str) -> String {
    text.chars()
        .take(MAX_SLUG_CHARS)
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
        .collect()
}

/// Quotes `text`, if necessary, as one word of a shell command that a person may paste.
pub fn shell_quote(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "/._-+:=@".contains(c);
    if !text.is_empty() && text.chars().all(is_safe) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Escapes the characters that could control a terminal or break an XML parser, and turns CRLF
/// into LF.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_unicode());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn needs_escape(character: char) -> bool {
    match character {
        '\n' | '\t' => false,
        // Bidirectional controls reorder the text around them.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        // XML forbids these two.
        '\u{fffe}' | '\u{ffff}' => true,
        _ => character.is_control(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_are_anchored_at_both_ends() {
        let matching = [
            ("a", "a"),
            ("*", ""),
            ("a*c", "abc"),
            ("*b*", "abc"),
            ("a*a", "aa"),
        ];
        for (pattern, text) in matching {
            assert!(matches_glob(pattern, text), "{pattern} {text}");
        }

        let not_matching = [("a", "ab"), ("b", "ab"), ("a*a", "a"), ("a*b*c", "acb")];
        for (pattern, text) in not_matching {
            assert!(!matches_glob(pattern, text), "{pattern} {text}");
        }
    }

    #[test]
    fn long_lists_are_cut_with_a_count() {
        assert_eq!(abbreviated_list(1..=2), "1, 2");
        assert_eq!(
            abbreviated_list(1..=10),
            "1, 2, 3, 4, 5, 6, 7, 8 and 2 more"
        );
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("é\x1b[2J\u{ffff}\r\n"), "é\\u{1b}[2J\\u{ffff}\n");
    }
}
