//! `failpoint`: arms a hook that a service has compiled in, through its control endpoint.
//!
//! No message quotes a reply, because a service may repeat the token in one.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, RequestBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use squall_core::address::WebUrl;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Evidence, FaultError, Injection, Kind, Plan, Reversal, Site,
    Undo, UndoAction,
};
use squall_core::policy::Need;
use squall_core::secrets::Text;
use squall_core::words::{printable, quote};
use squall_os::{http, plain};
use tokio::time::{Instant, sleep};

const TOKEN_HEADER: &str = "X-Litmus-Lite-Token";
const REQUEST_LIMIT: Duration = Duration::from_secs(2);
const LARGEST_REPLY: usize = 2 << 20;
/// However it is escaped, a name of this length fits the protocol's 4096 bytes.
const LONGEST_NAME: usize = 512;
const OBSERVE_EVERY: Duration = Duration::from_secs(1);
const DISARM_EVERY: Duration = Duration::from_millis(100);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Failpoint {
    /// The service's control endpoint.
    url: WebUrl,
    /// The hook to arm. The service must list it in `SQUALL_FAILPOINT`.
    name: Text,
    /// The service's `SQUALL_FAILPOINT_TOKEN`. It is never shown.
    token: Text,
}

#[async_trait]
impl Kind for Failpoint {
    const ABOUT: About = About {
        name: "failpoint",
        summary: "Arm an error, delay or panic that a service has compiled in",
        lands_when: "the service confirmed that the hook is armed",
        reversal: Reversal::Leased,
        in_container: false,
        example: &[
            ("url", "http://127.0.0.1:18080/failpoints"),
            ("name", "db-write"),
            ("token", "${env:SQUALL_FAILPOINT_TOKEN:-change-me}"),
        ],
    };
    type Target = ();
    type Undo = Disarm;

    fn check(&self) -> Vec<Problem> {
        let (Disarm { name, token, .. }, mut problems) = (self.undo(), Vec::new());
        if name.is_empty() || name == "*" || name.len() > LONGEST_NAME {
            let help =
                format!("write one hook's name as the service's code has it, in up to {LONGEST_NAME} bytes");
            problems.push(Problem::new("name", "this does not name a hook", help));
        }
        if token.is_empty() || token.contains(char::is_control) {
            let help = "give the value of the service's `SQUALL_FAILPOINT_TOKEN`, on one line";
            problems.push(Problem::new("token", "the token is empty or holds a control character", help));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        Declaration {
            summary: format!("arm {}", self.describe()),
            intensity: 100.0,
            needs: Need::for_address(self.url.address()),
            ..Declaration::default()
        }
    }

    /// Sends nothing: the service may be one that the run has yet to start.
    async fn plan(&self, _: &Site) -> Result<Plan<()>, FaultError> {
        Ok(Plan { claims: vec![self.claim()], ..Plan::new((), self.describe()) })
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, FaultError> {
        let (undo, shown) = (self.undo(), self.describe());
        let failed = |why: &dyn fmt::Display| FaultError::Failed(format!("cannot arm {shown}: {why}"));
        let hook = Hook::new(&undo).map_err(|why| failed(&why))?;
        match hook.read().await {
            Ok(Some(true)) => return Err(failed(&"it is already armed, and was left so; disarm it first")),
            // An endpoint may take POST alone.
            Ok(_) | Err(Trouble::Status(404 | 405 | 501)) => {}
            Err(trouble) => return Err(failed(&trouble)),
        }
        let lease = Undo::new(&undo, format!("{shown} is armed"), self.by_hand()).claiming(self.claim());
        let injecting = cx.leases.take(lease).await?;
        match hook.set(true).await {
            Ok(listed) => {
                injecting.finish();
                if listed == Some(false) {
                    return Err(failed(&"the service accepted the request, but does not list it as armed"));
                }
                Ok(Box::new(Armed { hook, shown, listed: listed.is_some(), asked: Instant::now() }))
            }
            Err(trouble) => {
                // Otherwise the request may yet be acted on, and the lease stays broken off.
                if trouble.changed_nothing() {
                    injecting.withdraw();
                }
                Err(failed(&trouble))
            }
        }
    }
}

impl Failpoint {
    fn describe(&self) -> String {
        format!("failpoint {} at {}", quote(self.name.written().trim()), self.url)
    }

    fn claim(&self) -> String {
        let (address, path) = (self.url.address().key(), self.url.expose().path().trim_end_matches('/'));
        format!("failpoint {} at {address}{path}", self.name.expose().trim())
    }

    fn undo(&self) -> Disarm {
        let (name, token) = (self.name.expose().trim().into(), self.token.expose().trim().into());
        Disarm { url: self.url.expose().to_string(), name, token }
    }

    fn by_hand(&self) -> String {
        let word = |text: String| format!("'{}'", printable(&text).replace('\'', r"'\''"));
        let (body, url) = (word(body(self.name.written().trim(), false)), word(self.url.to_string()));
        format!(r#"curl -H "{TOKEN_HEADER}: $SQUALL_FAILPOINT_TOKEN" -d {body} {url}"#)
    }
}

struct Armed {
    hook: Hook,
    shown: String,
    /// Whether the reply to the arm had a list of what is armed.
    listed: bool,
    asked: Instant,
}

#[async_trait]
impl Active for Armed {
    async fn observe(&mut self) -> Option<String> {
        if self.asked.elapsed() < OBSERVE_EVERY {
            return None;
        }
        let answer = self.hook.read().await;
        self.asked = Instant::now();
        let what = match answer {
            Ok(Some(false)) => "is no longer armed: its service restarted, or someone disarmed it",
            Err(Trouble::NothingListens) => "is gone: its service no longer listens",
            Err(Trouble::Status(401)) => "is out of reach: its service now refuses the token",
            // A service may be slow or failing because of this very fault.
            Ok(_) | Err(_) => return None,
        };
        Some(format!("{} {what}", self.shown))
    }

    fn effect(&self) -> Effect {
        let word = if self.listed { "listed it as armed" } else { "accepted the request" };
        Effect {
            blocked: false,
            gave_up: None,
            ready_after: None,
            landed: true,
            evidence: Evidence::Confirmed,
            requested: 1.0,
            measured: 1.0,
            unit: "hooks".to_owned(),
            touched: None,
            detail: format!("armed {}, and the service {word}", self.shown),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Disarm {
    url: String,
    name: String,
    token: String,
}

#[async_trait]
impl UndoAction for Disarm {
    const NAME: &'static str = "failpoint.disarm/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), String> {
        let hook = Hook::new(self)?;
        if injection == Injection::BrokenOff {
            // The arm was sent before now, so its time limit has passed by then. Only a disarm after that counts.
            let settled = Instant::now() + REQUEST_LIMIT;
            while Instant::now() < settled {
                let _ = hook.disarm().await;
                sleep(DISARM_EVERY).await;
            }
        }
        hook.disarm().await
    }
}

/// One hook at one endpoint. Its requests give whether it is armed, if the reply lists that.
struct Hook {
    client: Client,
    url: String,
    name: String,
    token: HeaderValue,
}

impl Hook {
    fn new(Disarm { url, name, token }: &Disarm) -> Result<Self, String> {
        let client = if url.starts_with("https:") { http::client(None) } else { http::client_without_tls() };
        // Only a new connection tells a service that is gone from one that closed an idle connection.
        let client = client?.timeout(REQUEST_LIMIT).pool_max_idle_per_host(0).build();
        let client = client.map_err(|error| Trouble::from(error).to_string())?;
        let mut token = HeaderValue::from_bytes(token.as_bytes()).map_err(|_| "the token cannot be sent")?;
        token.set_sensitive(true);
        Ok(Self { client, url: url.clone(), name: name.clone(), token })
    }

    async fn read(&self) -> Result<Option<bool>, Trouble> {
        self.send(self.client.get(&self.url)).await
    }

    async fn set(&self, armed: bool) -> Result<Option<bool>, Trouble> {
        let request = self.client.post(&self.url).header(CONTENT_TYPE, "application/json");
        self.send(request.body(body(&self.name, armed))).await
    }

    async fn disarm(&self) -> Result<(), String> {
        let mut answer = self.set(false).await;
        if matches!(answer, Err(Trouble::Broken(_))) {
            // A service that is exiting drops the connection, and refuses the next.
            sleep(DISARM_EVERY).await;
            answer = self.set(false).await;
        }
        let listed = match answer {
            Ok(None) => self.read().await.unwrap_or_default(),
            Ok(listed) => listed,
            // What is armed lives in the service's memory.
            Err(Trouble::NothingListens) => None,
            Err(trouble) => return Err(trouble.to_string()),
        };
        match listed {
            Some(true) => Err("the service accepted the request, but still lists it as armed".to_owned()),
            _ => Ok(()),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Option<bool>, Trouble> {
        let mut response = request.header(TOKEN_HEADER, self.token.clone()).send().await?;
        if !response.status().is_success() {
            return Err(Trouble::Status(response.status().as_u16()));
        }
        let mut reply = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if reply.len() + chunk.len() > LARGEST_REPLY {
                return Ok(None);
            }
            reply.extend_from_slice(&chunk);
        }
        let state: Value = serde_json::from_slice(&reply).unwrap_or_default();
        Ok(match state.get("armed") {
            Some(Value::Array(names)) => Some(names.iter().any(|name| *name == self.name)),
            // Go writes an empty list like this.
            Some(Value::Null) => Some(false),
            _ => None,
        })
    }
}

/// The protocol refuses any other field.
fn body(name: &str, armed: bool) -> String {
    json!({ "name": name, "armed": armed }).to_string()
}

enum Trouble {
    NothingListens,
    CannotConnect(String),
    TimedOut,
    Broken(String),
    Status(u16),
}

impl Trouble {
    /// Any other 5xx may come from a gateway that did pass the request on.
    fn changed_nothing(&self) -> bool {
        matches!(self, Self::NothingListens | Self::CannotConnect(_) | Self::Status(..=499 | 501))
    }
}

impl From<reqwest::Error> for Trouble {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let outer: &(dyn Error + 'static) = &error;
        let cause = std::iter::successors(Some(outer), |error| (*error).source()).last().unwrap_or(outer);
        let system = cause.downcast_ref::<io::Error>();
        let why = system.map_or_else(|| cause.to_string(), plain);
        match system.map(io::Error::kind) {
            Some(io::ErrorKind::ConnectionRefused) => Self::NothingListens,
            _ if error.is_timeout() => Self::TimedOut,
            _ if error.is_connect() => Self::CannotConnect(why),
            _ => Self::Broken(why),
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingListens => {
                f.write_str("nothing listens there; is the service running, with `SQUALL_FAILPOINT` set?")
            }
            Self::CannotConnect(why) => write!(f, "the service cannot be reached: {why}"),
            Self::TimedOut => write!(f, "the service did not answer within {}s", REQUEST_LIMIT.as_secs()),
            Self::Broken(why) => write!(f, "the request broke off: {why}"),
            Self::Status(401) => {
                f.write_str("the service refused the token (401); it must equal its `SQUALL_FAILPOINT_TOKEN`")
            }
            Self::Status(403) => {
                f.write_str("the service does not allow it (403); its `SQUALL_FAILPOINT` must list the name")
            }
            Self::Status(status @ 300..=399) => {
                write!(f, "the service answered with a redirect ({status}), which is not followed")
            }
            Self::Status(status) => {
                write!(f, "the service answered {status}; is `url` its control endpoint?")
            }
        }
    }
}
