//! An HTTP request as the rules on calls see it.

use http::Method;
use http::request::Parts;

use super::reply::{OwnResponse, is_grpc, parse_header};
use crate::error::RuleError;
use crate::rule::{Call, CallAction, Reply, RequestMatch};

impl Call for Parts {
    fn method(&self) -> &str {
        self.method.as_str()
    }

    fn path(&self) -> &str {
        self.uri.path()
    }

    fn has_header(&self, name: &str, value: &str) -> bool {
        self.headers.get_all(name).iter().any(|given| given == value)
    }

    fn accepts(&self, reply: &Reply) -> bool {
        match reply {
            Reply::Http { .. } => true,
            Reply::Grpc { .. } => is_grpc(&self.headers),
        }
    }
}

/// Checks that a request could match the rule, and that the rule's answer is valid HTTP.
pub(super) fn check_rule(matcher: &RequestMatch, action: &CallAction) -> Result<(), RuleError> {
    if let CallAction::Respond(reply) = action {
        OwnResponse::checked(reply.clone())?;
    }
    if let Some(method) = matcher.method.as_ref().filter(|method| method.parse::<Method>().is_err()) {
        return Err(RuleError::Method(method.clone()));
    }
    matcher.headers.iter().try_for_each(|header| parse_header(header).map(drop))
}
