//! Parses the keys and string values of assertion trees and templates, in Chainsaw's syntax.

use std::str::FromStr;

use super::Expression;

/// A key or a string value.
#[derive(Debug, Clone)]
pub enum Text {
    /// Plain text, or `\text\`, which escapes what would otherwise be an expression.
    Literal(String),
    /// `(expression)`, or `(jp;expression)`.
    Computed(Expression),
}

impl Text {
    /// Parses a string value. One of several lines, such as a script, is never an expression.
    pub fn parse_value(text: &str) -> Result<Self, String> {
        if text.contains('\n') {
            Ok(Self::Literal(text.into()))
        } else {
            Self::parse(text)
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Some(inner) = strip_delimiters(text, '(', ')') else {
            let literal = strip_delimiters(text, '\\', '\\').unwrap_or(text);
            return Ok(Self::Literal(literal.into()));
        };

        let (compiler, source) = match inner.split_once(';') {
            Some((compiler, source)) if is_identifier(compiler) => (compiler, source),
            _ => ("jp", inner),
        };
        match compiler {
            "jp" => source.parse().map(Self::Computed),
            "cel" => Err("CEL is not supported; write the expression in JMESPath".into()),
            _ => Err(format!(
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

/// A key of an assertion tree: `~index.TEXT->name`, where only the text is required.
#[derive(Debug, Clone)]
pub struct Key {
    /// Set by `~index.`, which applies the subtree to each element. It holds the name of the
    /// variable for the element's index, which may be empty.
    pub index_variable: Option<String>,
    /// The field, or the expression, that selects the value for the subtree.
    pub text: Text,
    /// Set by `->name`, which makes the selected value `$name` in the subtree.
    pub binding: Option<String>,
    /// Whether Chainsaw would take the key for the name of a field, which its author can't have
    /// meant. That happens with a line break in an expression, or a space beside `->`.
    pub is_misread_by_chainsaw: bool,
}

impl Key {
    /// Makes a key that names a field, without parsing the name.
    pub(super) fn for_field(name: String) -> Self {
        Self {
            index_variable: None,
            text: Text::Literal(name),
            binding: None,
            is_misread_by_chainsaw: false,
        }
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        // An expression in a YAML block scalar ends with a line break.
        let mut rest = source;
        if source.trim_end().ends_with(')') {
            rest = source.trim_end();
        }

        let mut each = None;
        if let Some(after_tilde) = rest.strip_prefix('~')
            && let Some((index, after_dot)) = after_tilde.split_once('.')
            && (index.is_empty() || is_identifier(index))
        {
            each = Some(index.to_owned());
            rest = after_dot;
        }

        let mut binds = None;
        let mut has_space_beside_arrow = false;
        if let Some((before_arrow, name)) = rest.rsplit_once("->")
            && !before_arrow.is_empty()
            && is_identifier(name.trim_start())
        {
            binds = Some(name.trim_start().to_owned());
            has_space_beside_arrow = before_arrow.ends_with(' ') || name.starts_with(' ');
            rest = before_arrow.trim_end_matches(' ');
        }

        let text = Text::parse(rest)?;
        let is_multiline_expression = text.expression().is_some() && source.contains('\n');
        Ok(Self {
            index_variable: each,
            text,
            binding: binds,
            is_misread_by_chainsaw: has_space_beside_arrow || is_multiline_expression,
        })
    }
}

/// Returns what is between `open` and `close`, if they enclose the text and something is.
fn strip_delimiters(text: &str, open: char, close: char) -> Option<&str> {
    let inner = text.strip_prefix(open)?.strip_suffix(close)?;
    (!inner.is_empty()).then_some(inner)
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
