//! Finds known secrets in free text.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::REDACTED;

/// Replacing a shorter value would garble messages, and so give it away.
const SHORTEST_SECRET: usize = 5;
/// A long secret is found by its start, so also where a message has cut it short.
const SEARCHED_BYTES: usize = 48;
/// Longer ones don't occur by chance.
const LONGEST_WORD: usize = 12;
const LONGEST_NUMBER: usize = 6;

/// A word or a number, such as `admin` or `10250`, which other texts hold by chance.
pub fn is_a_word(text: &str) -> bool {
    (text.len() <= LONGEST_WORD && text.chars().all(|c| c.is_ascii_alphabetic()))
        || (text.len() <= LONGEST_NUMBER && text.chars().all(|c| c.is_ascii_digit()))
}

/// A text as it is, and inside a JSON string once and twice over. Go's JSON also escapes what HTML would read.
fn spellings(text: &str) -> [String; 5] {
    let escaped = |text: &str| {
        let quoted = serde_json::json!(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let in_json = escaped(text);
    let in_go = in_json
        .replace('&', r"\u0026")
        .replace('<', r"\u003c")
        .replace('>', r"\u003e");
    [
        text.to_owned(),
        escaped(&in_json),
        escaped(&in_go),
        in_json,
        in_go,
    ]
}

struct Secret {
    text: String,
    /// The identifiers that hold it, each with the place in it.
    inside: Vec<(String, usize)>,
}

pub struct Search {
    secrets: Vec<Secret>,
    /// None if it is too large to build, and then nothing can be shown.
    starts: Option<AhoCorasick>,
}

impl Search {
    /// Covers each line of a value, in each of its spellings.
    pub fn new<'a>(
        values: impl Iterator<Item = &'a String>,
        identifiers: &BTreeSet<String>,
    ) -> Self {
        let lines = values.flat_map(|value| value.lines()).map(str::trim);
        let is_telling = |line: &&str| {
            line.len() >= SHORTEST_SECRET
                && !line.eq_ignore_ascii_case("false")
                && !identifiers.contains(*line)
        };
        let texts = lines
            .filter(is_telling)
            .flat_map(spellings)
            .collect::<BTreeSet<String>>()
            .into_iter();
        let mut secrets: Vec<Secret> = texts
            .map(|text| Secret {
                text,
                inside: vec![],
            })
            .collect();
        let starts = secrets
            .iter()
            .map(|secret| &secret.text[..secret.text.floor_char_boundary(SEARCHED_BYTES)]);
        let starts = AhoCorasick::new(starts).ok();
        for identifier in identifiers {
            for found in starts
                .iter()
                .flat_map(|starts| starts.find_overlapping_iter(identifier))
            {
                secrets[found.pattern()]
                    .inside
                    .push((identifier.clone(), found.start()));
            }
        }
        Self { secrets, starts }
    }

    pub fn redact(&self, text: &str) -> String {
        let Some(starts) = &self.starts else {
            return REDACTED.into();
        };
        let found = starts.find_overlapping_iter(text);
        let mut ranges: Vec<Range<usize>> = found
            .filter_map(|found| self.secrets[found.pattern()].range_at(text, found.start()))
            .collect();
        ranges.sort_by_key(|range| range.start);
        let mut redacted = String::new();
        let mut done = 0;
        for range in ranges {
            if range.start >= done {
                redacted += &text[done..range.start];
                redacted += REDACTED;
            }
            done = done.max(range.end);
        }
        redacted + &text[done..]
    }
}

impl Secret {
    /// What to hide of `text`, which has this secret's first bytes at `start`. None if they are there by chance.
    fn range_at(&self, text: &str, start: usize) -> Option<Range<usize>> {
        let length = text[start..]
            .bytes()
            .zip(self.text.bytes())
            .take_while(|(a, b)| a == b)
            .count();
        let end = text.floor_char_boundary(start + length);
        let is_in = |(identifier, offset): &(String, usize)| {
            let rest = start.checked_sub(*offset).and_then(|from| text.get(from..));
            rest.is_some_and(|rest| rest.starts_with(identifier))
                && offset + length <= identifier.len()
        };
        let is_chance = is_a_word(&self.text) && is_part_of_a_name(&text[..start], &text[end..]);
        (!is_chance && !self.inside.iter().any(is_in)).then_some(start..end)
    }
}

/// Whether a word between these texts is part of a longer word, or of the domain in a name like `nvidia.com/gpu`.
fn is_part_of_a_name(before: &str, after: &str) -> bool {
    let follows_an_escape = ["\\n", "\\t"].iter().any(|escape| before.ends_with(escape));
    let is_joined = (before.ends_with(char::is_alphanumeric) && !follows_an_escape)
        || after.starts_with(char::is_alphanumeric);
    let past_the_domain = after.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '.');
    is_joined || (after.starts_with('.') && past_the_domain.starts_with('/'))
}
