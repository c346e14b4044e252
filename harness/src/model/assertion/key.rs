//! The grammar of a tree's keys and texts.

use std::str::FromStr;

use super::Expression;

/// A key or a string value: `(expression)`, `\literal\`, or the text itself.
#[derive(Debug, Clone)]
pub enum Text {
    Literal(String),
    Computed(Expression),
}

impl Text {
    /// A text of several lines, such as a script, is never an expression.
    pub fn of_value(text: &str) -> Result<Self, String> {
        if text.contains('\n') {
            Ok(Self::Literal(text.into()))
        } else {
            Self::parse(text)
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let between = |open, close| {
            text.strip_prefix(open)?
                .strip_suffix(close)
                .filter(|inner| !inner.is_empty())
        };
        let Some(inner) = between('(', ')') else {
            return Ok(Self::Literal(between('\\', '\\').unwrap_or(text).into()));
        };
        match inner
            .split_once(';')
            .filter(|(compiler, _)| is_a_name(compiler))
        {
            None => inner.parse().map(Self::Computed),
            Some(("jp", source)) => source.parse().map(Self::Computed),
            Some(("cel", _)) => {
                Err("CEL is not supported; write the expression in JMESPath".into())
            }
            Some((compiler, _)) => Err(format!(
                "the compiler `{compiler}` is not supported; the only one is `jp`"
            )),
        }
    }

    pub fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Computed(expression) => Some(expression),
            Self::Literal(_) => None,
        }
    }
}

/// `~index.TEXT->name`, of which only the text is needed.
#[derive(Debug, Clone)]
pub struct Key {
    /// For a key that is about each element: the name of the index, which may be empty.
    pub each: Option<String>,
    pub text: Text,
    pub binds: Option<String>,
    /// Whether Chainsaw would take it for the name of a field, which it can't have been meant as.
    pub is_a_trap: bool,
}

impl FromStr for Key {
    type Err = String;

    fn from_str(whole: &str) -> Result<Self, String> {
        let trimmed = if whole.trim_end().ends_with(')') {
            whole.trim_end()
        } else {
            whole
        };
        let each = trimmed
            .strip_prefix('~')
            .and_then(|rest| rest.split_once('.'));
        let each = each.filter(|(index, _)| index.is_empty() || is_a_name(index));
        let rest = each.map_or(trimmed, |(_, rest)| rest);
        let binding = rest
            .rsplit_once("->")
            .filter(|(text, name)| !text.is_empty() && is_a_name(name.trim_start()));
        let spelled = binding.map_or(rest, |(text, _)| text);
        let text = Text::parse(spelled.trim_end_matches(|c| c == ' ' && binding.is_some()))?;
        let is_spaced =
            binding.is_some_and(|(text, name)| text.ends_with(' ') || name.starts_with(' '));
        Ok(Self {
            is_a_trap: is_spaced || (text.expression().is_some() && whole.contains('\n')),
            each: each.map(|(index, _)| index.into()),
            binds: binding.map(|(_, name)| name.trim_start().into()),
            text,
        })
    }
}

fn is_a_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
