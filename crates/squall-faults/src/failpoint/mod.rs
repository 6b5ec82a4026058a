//! `failpoint`: arms a hook that a service has compiled in, through its control endpoint.

mod hook;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use squall_core::address::WebUrl;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Evidence, Impact, Injection, Kind, Plan, Reversal, Site,
    Surface, Undo, UndoAction,
};
use squall_core::policy::Need;
use squall_core::secrets::Text;
use squall_core::words::{printable, quote};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use self::hook::{DISARM_EVERY, Hook, REQUEST_LIMIT, RequestError, TOKEN_HEADER, body};

/// However it is escaped, a name of this length fits the protocol's 4096 bytes.
const LONGEST_NAME: usize = 512;
const OBSERVE_EVERY: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Failpoint {
    /// The URL of the service's failpoint endpoint.
    url: WebUrl,
    /// The name of the hook to arm. The service must list it in `SQUALL_FAILPOINT`.
    name: Text,
    /// The value of the service's `SQUALL_FAILPOINT_TOKEN`. Squall never shows it.
    token: Text,
}

#[async_trait]
impl Kind for Failpoint {
    const ABOUT: About = About {
        name: "failpoint",
        summary: "Arm an error, delay or panic that a service has compiled in",
        lands_when: "the service confirmed that the hook is armed, and it stayed armed to the end",
        impact: Impact::Varies,
        acts_on: Surface::Service,
        only_disrupts: false,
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
        let Disarm { name, token, .. } = self.undo();
        let mut problems = Vec::new();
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
    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(Plan { claims: vec![self.claim()], ..Plan::new((), self.describe()) })
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let undo = self.undo();
        let shown = self.describe();
        let failed = |why: &dyn fmt::Display| failed!("cannot arm {shown}: {why}");
        let hook = undo.hook().map_err(|why| failed(&why))?;
        let can_be_read = match hook.read().await {
            Ok(Some(true)) => return Err(failed(&"it is already armed, and was left so; disarm it first")),
            Ok(Some(false)) => true,
            // An endpoint may take POST alone.
            Ok(None) | Err(RequestError::Status(404 | 405 | 501)) => false,
            Err(error) => return Err(failed(&error)),
        };
        let lease = Undo::new(&undo, format!("{shown} is armed"), self.by_hand()).claiming(self.claim());
        let injecting = cx.leases.take(lease).await?;
        match hook.set(true).await {
            Ok(listed) => {
                injecting.finish();
                if listed == Some(false) {
                    return Err(failed(&"the service accepted the request, but does not list it as armed"));
                }
                let listed = listed.is_some();
                let asked = Instant::now();
                Ok(Box::new(Armed { hook, shown, listed, can_be_read, asked, loss: None }))
            }
            Err(error) => {
                // Otherwise the request may yet be acted on, and the lease stays broken off.
                if error.changed_nothing() {
                    injecting.withdraw();
                }
                Err(failed(&error))
            }
        }
    }
}

impl Failpoint {
    fn describe(&self) -> String {
        format!("failpoint {} at {}", quote(self.name.written().trim()), self.url)
    }

    fn claim(&self) -> String {
        let address = self.url.address().key();
        let path = self.url.expose().path().trim_end_matches('/');
        format!("failpoint {} at {address}{path}", self.name.expose().trim())
    }

    fn undo(&self) -> Disarm {
        let name = self.name.expose().trim().into();
        let token = self.token.expose().trim().into();
        Disarm { url: self.url.expose().to_string(), name, token }
    }

    fn by_hand(&self) -> String {
        let word = |text: String| format!("'{}'", printable(&text).replace('\'', r"'\''"));
        let body = word(body(self.name.written().trim(), false));
        let url = word(self.url.to_string());
        format!(r#"curl -H "{TOKEN_HEADER}: $SQUALL_FAILPOINT_TOKEN" -d {body} {url}"#)
    }
}

struct Armed {
    hook: Hook,
    shown: String,
    /// Whether the reply to the arm had a list of what is armed.
    listed: bool,
    /// Whether the endpoint lists what is armed when it is asked.
    can_be_read: bool,
    asked: Instant,
    /// Why the hook cannot be said to have stayed armed for the fault's whole time.
    loss: Option<&'static str>,
}

/// How an answer shows that the hook is no longer ours, if it does.
fn loss_in(answer: &Result<Option<bool>, RequestError>) -> Option<&'static str> {
    match answer {
        Ok(Some(false)) => Some("is no longer armed: its service restarted, or someone disarmed it"),
        Err(RequestError::NothingListens) => Some("is gone: its service no longer listens"),
        Err(RequestError::Status(401)) => Some("is out of reach: its service now refuses the token"),
        // A service may be slow or failing because of this very fault.
        Ok(_) | Err(_) => None,
    }
}

#[async_trait]
impl Active for Armed {
    async fn observe(&mut self) -> Option<String> {
        if self.asked.elapsed() < OBSERVE_EVERY {
            return None;
        }
        self.loss = self.loss.or(loss_in(&self.hook.read().await));
        self.asked = Instant::now();
        self.loss.map(|what| format!("{} {what}", self.shown))
    }

    /// Asks once more, because a hook that was lost since the last look would pass for one that stayed.
    async fn stop(&mut self) {
        if self.loss.is_some() {
            return;
        }
        let mut answer = self.hook.read().await;
        if matches!(answer, Err(RequestError::Broken(_))) {
            // A service that is exiting drops the connection, and refuses the next.
            sleep(DISARM_EVERY).await;
            answer = self.hook.read().await;
        }
        let is_in_doubt = self.can_be_read && !matches!(answer, Ok(Some(true)));
        let doubt = "may have been lost: at the end its service did not say whether it was still armed";
        self.loss = loss_in(&answer).or(is_in_doubt.then_some(doubt));
    }

    fn effect(&self) -> Effect {
        let word = if self.listed { "listed it as armed" } else { "accepted the request" };
        Effect {
            landed: true,
            evidence: Evidence::Confirmed,
            requested: 1.0,
            measured: 1.0,
            unit: "hooks".to_owned(),
            detail: format!("armed {}, and the service {word}", self.shown),
            ..Effect::default()
        }
        .unless_lost(self.loss.map(|what| format!("it {what}")).as_deref())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Disarm {
    url: String,
    name: String,
    token: String,
}

impl Disarm {
    fn hook(&self) -> Result<Hook, Error> {
        Hook::new(&self.url, &self.name, &self.token)
    }
}

#[async_trait]
impl UndoAction for Disarm {
    const NAME: &'static str = "failpoint.disarm/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        let hook = self.hook()?;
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
