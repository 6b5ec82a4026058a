//! Temporary.
use crate::address::Upstream;
use crate::limits;
use http::request::Parts;
use hyper::client::conn::http1::Builder;

/// Points a request at the upstream. Fails only if the prefix makes the target too long.
pub(crate) fn redirect(request: &mut Parts, upstream: &Upstream, preserve_host: bool) -> http::Result<()> {
    if !preserve_host {
        request.headers.insert(http::header::HOST, upstream.host_header.clone());
    }
    if let Some(target) = upstream.target_for(&request.uri) {
        request.uri = target.try_into()?;
    }
    Ok(())
}

/// How HTTP/1 is spoken to an upstream.
pub(crate) fn client() -> Builder {
    let mut builder = Builder::new();
    builder
        .title_case_headers(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .max_header_size(limits::HEAD_SIZE)
        .max_buf_size(limits::HTTP_BUFFER);
    builder
}
