//! Bad input, and how it is shown.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::Span;
use crate::util::text::printable;

#[derive(Debug, Clone)]
pub struct Problem {
    pub message: String,
    pub span: Option<Span>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            span: None,
        }
    }

    pub fn at(span: &Span, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            span: Some(span.clone()),
        }
    }

    /// The message and `file:line`, without the line's text, which could be part of a Secret.
    pub fn one_line(&self) -> String {
        match &self.span {
            Some(span) => format!("{}: {}", span.location(), self.message),
            None => self.message.clone(),
        }
    }

    /// The message with its file, line and snippet, in colour.
    pub fn render(&self, is_a_warning: bool) -> String {
        let title = if is_a_warning {
            Level::WARNING
        } else {
            Level::ERROR
        }
        .primary_title(printable(&self.message));
        let group = match &self.span {
            Some(span) => {
                let (line, part) = span.excerpt();
                let snippet = Snippet::source(line)
                    .line_start(span.line())
                    .path(printable(&span.source.name));
                title.element(snippet.annotation(AnnotationKind::Primary.span(part)))
            }
            None => annotate_snippets::Group::with_title(title),
        };
        Renderer::styled().render(&[group])
    }
}
