//! The page for a request that failed.

use askama::Template;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;

use super::{Frame, Page};
use crate::error::ApiError;

#[derive(Template)]
#[template(path = "problem.html")]
struct Problem<'a> {
    title: &'static str,
    /// The message in pieces, of which every second was in backticks.
    pieces: Vec<&'a str>,
    /// Whether the page is of a run that may still arrive.
    is_waiting: bool,
}

/// Replaces the body of an error with a page, unless it is one already.
pub(crate) fn as_page(response: Response) -> Response {
    let status = response.status();
    let kind = response.headers().get(header::CONTENT_TYPE);
    if status.as_u16() < 400 || kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html")) {
        return response;
    }
    let (mut head, _) = response.into_parts();
    let error = head.extensions.remove::<ApiError>();
    let error = error.unwrap_or_else(|| ApiError::new(status, "this address cannot be read"));
    let page = Page { title: title(status).to_owned(), frame: Frame { is_final: true, ..frame(&error) } };
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    Response::from_parts(head, page.to_string().into())
}

/// The frame of a page that cannot be drawn now, but may be later.
pub(super) fn frame(error: &ApiError) -> Frame {
    draw(error, false)
}

/// The frame of a run that is not here, or not yet.
pub(super) fn missing_run(error: &ApiError) -> Frame {
    draw(error, true)
}

fn draw(error: &ApiError, is_waiting: bool) -> Frame {
    let mut sentence = format!("{}.", error.message.trim_end_matches('.'));
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    let pieces = sentence.split('`').collect();
    Frame { html: Problem { title: title(error.status), pieces, is_waiting }.to_string(), is_final: false }
}

fn title(status: StatusCode) -> &'static str {
    match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::BAD_REQUEST => "Something is wrong with this address",
        StatusCode::UNAUTHORIZED => "This server needs its token",
        StatusCode::FORBIDDEN => "Not allowed",
        _ => "This page cannot be shown",
    }
}
