//! Mistakes in the user's input, and how they are displayed.

use std::collections::HashSet;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::Span;
use crate::util::text::printable;

/// A mistake in one of the user's files or flags.
#[derive(Debug, Clone)]
pub struct Problem {
    pub message: String,
    /// The position of the mistake, if it has one.
    pub span: Option<Span>,
}

impl Problem {
    /// Creates a problem that has no position.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            span: None,
        }
    }

    /// Creates a problem that points at `span`.
    pub fn at(span: &Span, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            span: Some(span.clone()),
        }
    }

    /// Drops each problem that says the same as an earlier one, about the same line.
    pub fn without_repeats(mut problems: Vec<Self>) -> Vec<Self> {
        let mut seen = HashSet::new();
        problems.retain(|problem| seen.insert(problem.one_line()));
        problems
    }

    /// Formats the problem as `file:line: message`. The text of the line is left out, because it
    /// could be part of a Secret.
    pub fn one_line(&self) -> String {
        match &self.span {
            Some(span) => format!("{}: {}", span.location(), self.message),
            None => self.message.clone(),
        }
    }

    /// Formats the problem in colour, with its file, its line number and the text of the line.
    pub fn render(&self, is_warning: bool) -> String {
        let level = if is_warning {
            Level::WARNING
        } else {
            Level::ERROR
        };
        let title = level.primary_title(printable(&self.message));

        let group = match &self.span {
            Some(span) => {
                let (line, highlighted) = span.excerpt();
                let snippet = Snippet::source(line)
                    .line_start(span.line())
                    .path(printable(&span.source.name))
                    .annotation(AnnotationKind::Primary.span(highlighted));
                title.element(snippet)
            }
            None => Group::with_title(title),
        };
        Renderer::styled().render(&[group])
    }
}
