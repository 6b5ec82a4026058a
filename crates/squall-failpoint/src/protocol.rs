//! The control protocol, apart from any transport: a request's parts in, a reply out.

use serde_json::{Map, Value, json};

use crate::hooks::Hooks;

/// The request header that carries the token.
pub const TOKEN_HEADER: &str = "X-Litmus-Lite-Token";
/// A control request with a longer body is refused.
pub const MAX_BODY_BYTES: usize = 4096;

const TEXT: (&str, &str) = ("Content-Type", "text/plain; charset=utf-8");

/// The answer to a control request. Send all three of its parts.
#[derive(Clone, Debug)]
#[must_use = "send it as the response"]
pub struct Reply {
    status: u16,
    headers: &'static [(&'static str, &'static str)],
    body: String,
}

impl Reply {
    /// The HTTP status: 200, 400, 401, 403 or 405.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// Header names with their values.
    pub fn headers(&self) -> &[(&'static str, &'static str)] {
        self.headers
    }

    /// The state as JSON, or a line that says why the request was refused.
    pub fn body(&self) -> &str {
        &self.body
    }

    pub(crate) fn refusal(status: u16, why: &str) -> Self {
        let headers: &[_] = if status == 405 { &[TEXT, ("Allow", "GET, POST")] } else { &[TEXT] };
        Self { status, headers, body: format!("{why}\n") }
    }
}

pub(crate) fn answer(hooks: &Hooks, method: &str, token: Option<&[u8]>, body: &[u8]) -> Reply {
    if !hooks.accepts(token.unwrap_or_default()) {
        return Reply::refusal(401, "the token is wrong or missing, or the service has none");
    }
    let outcome = match method {
        "GET" => Ok(()),
        "POST" => change(hooks, body),
        _ => Err(Reply::refusal(405, "use GET or POST")),
    };
    outcome.err().unwrap_or_else(|| Reply {
        status: 200,
        headers: &[("Content-Type", "application/json")],
        body: json!({ "allowed": hooks.allowed(), "armed": hooks.armed() }).to_string(),
    })
}

fn change(hooks: &Hooks, body: &[u8]) -> Result<(), Reply> {
    let (name, armed) = parse(body).map_err(|why| Reply::refusal(400, why))?;
    if armed {
        return hooks.arm(&name).map_err(|why| Reply::refusal(403, why));
    }
    hooks.disarm(&name);
    Ok(())
}

/// The hook's name, and whether to arm it.
fn parse(body: &[u8]) -> Result<(String, bool), &'static str> {
    if body.len() > MAX_BODY_BYTES {
        return Err("the body is too long");
    }
    let fields: Map<String, Value> =
        serde_json::from_slice(body).map_err(|_| "the body is not a JSON object")?;
    let mut name = String::new();
    let mut armed = true;
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("name", Value::String(text)) => name = text,
            ("armed", Value::Bool(flag)) => armed = flag,
            ("name" | "armed", Value::Null) => {}
            _ => return Err("the only fields are `name`, a string, and `armed`, a boolean"),
        }
    }
    Ok((name, armed))
}
