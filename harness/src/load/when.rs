//! Evaluates the `when` conditions of steps and checks.
//!
//! Variables are expanded first, so a condition is a boolean or a comparison of two texts. The
//! `when` key is removed here, and the code that reads a step or a check never sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reader::{Reader, parse_bool};
use super::steps::{EVENTUALLY_KEY, is_meant_to_wait};
use crate::util::yaml::{Value, YamlNode};

/// An operand with one of these is part of a longer expression. That is not supported, and
/// comparing it as text would silently give the wrong answer.
const OPERATORS: [&str; 7] = ["==", "!=", "&&", "||", "(", "<", ">"];

/// Each check of a scenario by its position, with whether any variant has it.
#[derive(Default)]
pub struct CheckUse(BTreeMap<(String, usize), (YamlNode, bool)>);

impl CheckUse {
    fn record(&mut self, check: &YamlNode, is_reached: bool) {
        let position = (check.span.source.name.clone(), check.span.bytes.start);
        let (_, was_reached) = self
            .0
            .entry(position)
            .or_insert_with(|| (check.clone(), false));
        *was_reached |= is_reached;
    }

    /// Takes note of a step that a variant has or leaves out. An `include` counts as one check, as
    /// its file is not read unless it is reached.
    pub fn record_step(&mut self, step: &YamlNode, is_reached: bool) {
        if step.get("include").is_some() {
            self.record(step, is_reached);
        } else if !is_reached {
            for check in step.get("expect").into_iter().flat_map(checks_of) {
                self.record(check, false);
            }
        }
    }
}

/// Warns of each check of the scenario that every variant leaves out, and returns those warnings.
pub fn warn_of_unreached_checks(reader: &mut Reader) -> Vec<String> {
    let message = "no variant reaches this, because `when` is false in all of them";
    let mut warnings = Vec::new();
    for (check, is_reached) in std::mem::take(&mut reader.checks).0.into_values() {
        if !is_reached {
            reader.warn(&check, message);
            warnings.push(format!("{}: {message}", check.span.location()));
        }
    }
    warnings
}

/// Returns a copy of `map` without its `when`, or `None` if the condition is false or invalid.
pub fn keep_if_enabled(reader: &mut Reader, map: &YamlNode) -> Option<YamlNode> {
    // `YamlNode::get` would take a null condition for a missing one, but it has to be rejected.
    let entry = map
        .entries()
        .iter()
        .rfind(|(key, _)| key.text() == Some("when"));
    let Some((key, condition)) = entry else {
        return Some(map.clone());
    };

    if compares_constants(key, condition) {
        let message = "this compares two constants, so it is the same in every variant; write a \
                       variable as `${{ name }}`";
        reader.reject(condition, message);
        return None;
    }
    let is_enabled = reader.accept(condition, evaluate(condition))?;
    if !is_enabled {
        return None;
    }
    Some(map.without(&["when"]))
}

/// Returns the checks in the value of an `expect` step, whether or not it waits for them.
pub fn checks_of(expect: &YamlNode) -> &[YamlNode] {
    expect.get(EVENTUALLY_KEY).unwrap_or(expect).items()
}

/// Returns the value of an `expect` step with only its enabled checks, or `None` if none is left.
pub fn keep_enabled_checks(reader: &mut Reader, expect: &YamlNode) -> Option<YamlNode> {
    if !is_meant_to_wait(expect) {
        return filter_checks(reader, expect);
    }
    let mut entries = expect.entries().to_vec();
    for (key, value) in &mut entries {
        if key.text() == Some(EVENTUALLY_KEY) {
            *value = filter_checks(reader, value)?;
        }
    }
    Some(YamlNode {
        value: Value::Map(entries),
        span: expect.span.clone(),
    })
}

fn filter_checks(reader: &mut Reader, checks: &YamlNode) -> Option<YamlNode> {
    let enabled = reader.each(Some(checks), |reader, check| {
        let kept = keep_check_if_enabled(reader, check);
        reader.checks.record(check, kept.is_some());
        kept
    });
    if enabled.is_empty() {
        return None;
    }
    Some(YamlNode {
        value: Value::List(enabled),
        span: checks.span.clone(),
    })
}

/// Like [`keep_if_enabled`], but a check's `when` may stand beside its key or among its fields.
fn keep_check_if_enabled(reader: &mut Reader, check: &YamlNode) -> Option<YamlNode> {
    let check = keep_if_enabled(reader, check)?;
    let [(key, fields)] = check.entries() else {
        // The check is malformed, which is reported when it is read.
        return Some(check);
    };

    let fields = keep_if_enabled(reader, fields)?;
    Some(YamlNode {
        value: Value::Map(vec![(key.clone(), fields)]),
        span: check.span.clone(),
    })
}

/// Whether a comparison was written out after its key with no variable in it. An expanded value
/// keeps the position of its text, which shows that.
fn compares_constants(key: &YamlNode, condition: &YamlNode) -> bool {
    let text = condition.text().unwrap_or_default();
    let is_comparison = ["==", "!="]
        .iter()
        .any(|operator| split_operands(text, operator).is_some());
    let source = &condition.span.source;
    let written = source
        .text
        .get(key.span.bytes.end..condition.span.bytes.end);
    let is_in_place = Arc::ptr_eq(source, &key.span.source);
    is_comparison && is_in_place && written.is_some_and(|written| !written.contains("${{"))
}

fn evaluate(condition: &YamlNode) -> Result<bool, String> {
    let text = condition.text().unwrap_or_default();
    if let Some((left, right)) = split_operands(text, "==") {
        return Ok(left == right);
    }
    if let Some((left, right)) = split_operands(text, "!=") {
        return Ok(left != right);
    }
    parse_bool(condition)
        .ok_or_else(|| format!("`when` is true, false, `A == B` or `A != B`, and not `{text}`"))
}

/// Returns the unquoted texts on both sides of `operator`, if `text` is a simple comparison.
fn split_operands<'a>(text: &'a str, operator: &str) -> Option<(&'a str, &'a str)> {
    let (left, right) = text.split_once(operator)?;
    if !is_simple_operand(left) || !is_simple_operand(right) {
        return None;
    }
    Some((unquote(left), unquote(right)))
}

fn is_simple_operand(operand: &str) -> bool {
    let has_operator = OPERATORS.iter().any(|operator| operand.contains(operator));
    // A leading `=` is the rest of an operator such as `===`.
    !has_operator && !operand.trim().starts_with('=')
}

fn unquote(operand: &str) -> &str {
    operand.trim().trim_matches(['"', '\''])
}
