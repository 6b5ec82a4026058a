//! An HTTP request as the rules on calls see it.

use http::Method;
use http::request::Parts;

use super::reply::{OwnResponse, is_grpc, parse_header};
use crate::error::RuleError;
use crate::rule::{Call, CallAction, CallName, Fit, Matcher, Reply, RequestMatch};

impl Call for Parts {
    fn fit(&self, Matcher { wanted, glob }: &Matcher, action: &CallAction) -> Fit {
        if wanted.statements.is_some() {
            return Fit::Unrelated;
        }
        let has_header =
            |(name, value): &(String, String)| self.headers.get_all(name).iter().any(|given| given == value);
        let matches =
            wanted.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(self.method.as_str()))
                && glob.as_ref().is_none_or(|glob| glob.is_match(self.uri.path()))
                && wanted.headers.iter().all(has_header)
                && (!matches!(action, CallAction::Respond(Reply::Grpc { .. })) || is_grpc(&self.headers));
        if matches { Fit::Matches } else { Fit::Misses }
    }

    fn name(&self) -> CallName {
        let (method, path) = (self.method.to_string(), self.uri.path().to_owned());
        CallName::Request { method, path, is_grpc: is_grpc(&self.headers) }
    }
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
