//! An HTTP request as the rules on calls see it.

use http::header::USER_AGENT;
use http::request::Parts;
use http::{Method, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::reply::{OwnResponse, is_grpc, parse_header};
use crate::error::RuleError;
use crate::intercepted::Kubelet;
use crate::rule::{Call, CallAction, CallName, Fit, Matcher, Reply, RequestMatch};

const NOT_IN_A_URI: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

/// A path as rules see it, with the characters escaped that servers accept and a `Uri` does not.
pub(super) fn path_for_rules(path: &[u8]) -> Uri {
    let escaped = |_| percent_encode(path, NOT_IN_A_URI).to_string().parse();
    Uri::try_from(path).or_else(escaped).unwrap_or_default()
}

pub(super) struct Request<'a> {
    pub(super) head: &'a Parts,
    /// Whether the request came by a way that the kubelet's probes take too.
    pub(super) may_be_a_probe: bool,
}

impl Request<'_> {
    /// Whether the request is a probe whose path the rule does not name. A wildcard names no path.
    fn is_spared_by(&self, wanted: &RequestMatch) -> bool {
        let Parts { headers, uri, .. } = self.head;
        self.may_be_a_probe
            && headers.get(USER_AGENT).is_some_and(|agent| Kubelet::sends(agent.as_bytes()))
            && wanted.path.as_ref().is_none_or(|path| {
                path != uri.path() && (path == "/*" || path.strip_suffix('*') != Some(uri.path()))
            })
    }
}

impl Call for Request<'_> {
    fn fit(&self, Matcher { wanted, glob }: &Matcher, action: &CallAction) -> Fit {
        if wanted.statements.is_some() || self.is_spared_by(wanted) {
            return Fit::Unrelated;
        }
        let Parts { method, uri, headers, .. } = self.head;
        let has_header =
            |(name, value): &(String, String)| headers.get_all(name).iter().any(|given| given == value);
        let matches =
            wanted.method.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(method.as_str()))
                && glob.as_ref().is_none_or(|glob| glob.is_match(uri.path()))
                && wanted.headers.iter().all(has_header)
                && (!matches!(action, CallAction::Respond(Reply::Grpc { .. })) || is_grpc(headers));
        if matches { Fit::Matches } else { Fit::Misses }
    }

    fn name(&self) -> CallName {
        name_of(self.head)
    }
}

pub(super) fn name_of(Parts { method, uri, headers, .. }: &Parts) -> CallName {
    CallName::Request { method: method.to_string(), path: uri.path().to_owned(), is_grpc: is_grpc(headers) }
}

/// Checks that a request could match the rule, and that the rule's answer is valid HTTP.
pub(crate) fn check_rule(matcher: &RequestMatch, action: &CallAction) -> Result<(), RuleError> {
    if matcher.statements.is_some() {
        return Err(RuleError::NotADatabase);
    }
    if let CallAction::Respond(reply) = action {
        OwnResponse::checked(reply.clone())?;
    }
    if let Some(method) = matcher.method.as_ref().filter(|method| method.parse::<Method>().is_err()) {
        return Err(RuleError::Method(method.clone()));
    }
    matcher.headers.iter().try_for_each(|header| parse_header(header).map(drop))
}
