//! Sentences in which names stand in backticks.

use askama::Template;

/// Escaped text, with what is in backticks as code. A backtick without a partner stays as it is.
#[derive(Template)]
#[template(
    source = "{% for (text, code) in pairs %}{{ text }}<code>{{ code }}</code>{% endfor %}{{ rest }}",
    ext = "html"
)]
pub(super) struct Prose<'a> {
    pairs: Vec<(&'a str, &'a str)>,
    rest: &'a str,
}

impl<'a> Prose<'a> {
    pub(super) fn new(mut rest: &'a str) -> Self {
        let mut pairs = Vec::new();
        while let Some((text, quoted)) = rest.split_once('`')
            && let Some((code, after)) = quoted.split_once('`')
        {
            pairs.push((text, code));
            rest = after;
        }
        Self { pairs, rest }
    }
}
