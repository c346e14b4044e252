//! Finds known secrets in free text, even if they are escaped or cut short.
//!
//! A match that is there by chance, as part of a public identifier or a longer word, is left alone.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::REDACTED;

/// Replacing a shorter value would garble messages, and the pattern of the damage would give the
/// value away.
const MIN_SECRET_BYTES: usize = 5;

/// A long secret is searched for by a prefix of this length, so that it is also found in a message
/// that has cut it short.
const SEARCH_PREFIX_BYTES: usize = 48;

/// Longer runs of letters don't occur by chance.
const MAX_PLAIN_WORD_LETTERS: usize = 12;

/// Longer runs of digits don't occur by chance.
const MAX_PLAIN_NUMBER_DIGITS: usize = 6;

/// Whether the text is a short word or number, such as `admin` or `10250`, which other texts may
/// contain by chance.
pub fn is_plain_word(text: &str) -> bool {
    (text.len() <= MAX_PLAIN_WORD_LETTERS && text.chars().all(|c| c.is_ascii_alphabetic()))
        || (text.len() <= MAX_PLAIN_NUMBER_DIGITS && text.chars().all(|c| c.is_ascii_digit()))
}

/// Searches a text for many secrets at once.
pub struct SecretMatcher {
    secrets: Vec<Secret>,
    /// Finds the prefix of each secret, with patterns in the order of `secrets`. It is `None` if it
    /// was too large to build, and then no text is safe to show.
    automaton: Option<AhoCorasick>,
}

impl SecretMatcher {
    /// Builds a matcher for each line of each value, in each of its escaped forms. `identifiers`
    /// are public, and are never redacted.
    pub fn new<'a>(
        values: impl Iterator<Item = &'a String>,
        identifiers: &BTreeSet<String>,
    ) -> Self {
        let texts: BTreeSet<String> = values
            .flat_map(|value| value.lines())
            .map(str::trim)
            .filter(|line| should_redact(line, identifiers))
            .flat_map(escaped_forms)
            .collect();
        let mut secrets: Vec<Secret> = texts.into_iter().map(Secret::new).collect();
        let automaton = AhoCorasick::new(secrets.iter().map(Secret::search_prefix)).ok();

        if let Some(automaton) = &automaton {
            for identifier in identifiers {
                for found in automaton.find_overlapping_iter(identifier) {
                    let occurrence = PublicOccurrence {
                        identifier: identifier.clone(),
                        offset: found.start(),
                    };
                    secrets[found.pattern()].public_occurrences.push(occurrence);
                }
            }
        }
        Self { secrets, automaton }
    }

    /// Replaces each secret in the text. Secrets that overlap share one replacement.
    pub fn redact(&self, text: &str) -> String {
        let Some(automaton) = &self.automaton else {
            return REDACTED.into();
        };

        let mut ranges: Vec<Range<usize>> = automaton
            .find_overlapping_iter(text)
            .filter_map(|found| self.secrets[found.pattern()].range_to_hide(text, found.start()))
            .collect();
        ranges.sort_by_key(|range| range.start);

        let mut redacted = String::new();
        let mut position = 0;
        for range in ranges {
            if range.start >= position {
                redacted += &text[position..range.start];
                redacted += REDACTED;
            }
            position = position.max(range.end);
        }
        redacted + &text[position..]
    }
}

/// Whether one line of a secret value is distinctive enough to search for, and not public.
fn should_redact(line: &str, identifiers: &BTreeSet<String>) -> bool {
    line.len() >= MIN_SECRET_BYTES
        && !line.eq_ignore_ascii_case("false")
        && !identifiers.contains(line)
}

/// The text as it is, and as it appears inside a JSON string, nested once and twice. Go's JSON
/// encoder also escapes the characters that are special in HTML.
fn escaped_forms(text: &str) -> [String; 5] {
    let in_json = escape_json(text);
    let in_go_json = in_json
        .replace('&', r"\u0026")
        .replace('<', r"\u003c")
        .replace('>', r"\u003e");
    [
        text.to_owned(),
        escape_json(&in_json),
        escape_json(&in_go_json),
        in_json,
        in_go_json,
    ]
}

/// Escapes the text as for a JSON string, without the surrounding quotes.
fn escape_json(text: &str) -> String {
    let quoted = serde_json::json!(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// One line of a secret value, in one of its escaped forms.
struct Secret {
    text: String,
    /// The places where public identifiers happen to contain this secret's search prefix.
    public_occurrences: Vec<PublicOccurrence>,
}

impl Secret {
    fn new(text: String) -> Self {
        Self {
            text,
            public_occurrences: vec![],
        }
    }

    fn search_prefix(&self) -> &str {
        &self.text[..self.text.floor_char_boundary(SEARCH_PREFIX_BYTES)]
    }

    /// Returns the part of `text` to hide, given that the search prefix was found at `start`.
    /// Returns `None` if it is there by chance.
    fn range_to_hide(&self, text: &str, start: usize) -> Option<Range<usize>> {
        let length = text[start..]
            .bytes()
            .zip(self.text.bytes())
            .take_while(|(found, secret)| found == secret)
            .count();
        let end = text.floor_char_boundary(start + length);

        if is_plain_word(&self.text) && is_inside_name(&text[..start], &text[end..]) {
            return None;
        }
        let mut occurrences = self.public_occurrences.iter();
        if occurrences.any(|occurrence| occurrence.covers(text, start, length)) {
            return None;
        }
        Some(start..end)
    }
}

/// A place in a public identifier that matches a secret, such as `nvidia` in an image name.
struct PublicOccurrence {
    identifier: String,
    /// Where the secret starts in the identifier, in bytes.
    offset: usize,
}

impl PublicOccurrence {
    /// Whether the `length` bytes at `start` lie entirely within a copy of the identifier in
    /// `text`.
    fn covers(&self, text: &str, start: usize, length: usize) -> bool {
        let Some(identifier_start) = start.checked_sub(self.offset) else {
            return false;
        };
        let Some(rest) = text.get(identifier_start..) else {
            return false;
        };
        rest.starts_with(&self.identifier) && self.offset + length <= self.identifier.len()
    }
}

/// Whether a word between these two texts is part of a longer word, or of the domain in a name like
/// `nvidia.com/gpu`.
fn is_inside_name(before: &str, after: &str) -> bool {
    // The letter of an escaped newline or tab does not belong to the word that follows it.
    let follows_escape = before.ends_with("\\n") || before.ends_with("\\t");
    let continues_word = before.ends_with(char::is_alphanumeric) && !follows_escape;
    if continues_word || after.starts_with(char::is_alphanumeric) {
        return true;
    }

    let after_domain = after.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '.');
    after.starts_with('.') && after_domain.starts_with('/')
}
