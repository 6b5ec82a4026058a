//! A service inside the test's process that embeds the failpoint SDK.

use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use squall_failpoint::{Failpoints, TOKEN_HEADER};

use super::server::Request;
use super::{Reply, Server, wait_until};

/// A service with the failpoint SDK, whose control endpoint is `/failpoints`. Every other path answers 500 while the
/// hook is armed.
pub(crate) struct FailpointService {
    server: Server,
    token: String,
    failpoints: Arc<Mutex<Failpoints>>,
}

impl FailpointService {
    /// The one hook that the service allows.
    pub(crate) const HOOK: &str = "db-write";

    /// Starts the service. The token must be in lower case, because [`Server`] turns headers to lower case.
    pub(crate) fn new(token: &str) -> Self {
        Self::behind(token, |_, sdk| sdk())
    }

    /// Starts the service with `front` before its SDK. `front` gets each control request, and may pass it on late or
    /// never.
    pub(crate) fn behind(
        token: &str,
        front: impl Fn(&Request, &dyn Fn() -> Reply) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let failpoints = Arc::new(Mutex::new(Failpoints::new(Self::HOOK, token)));
        let current = failpoints.clone();
        let server = Server::new(move |request| {
            let failpoints = current.lock().unwrap().clone();
            if request.path == "/failpoints" {
                return front(request, &|| control(&failpoints, request));
            }
            failpoints
                .fail(Self::HOOK)
                .map_or_else(|why| Reply::Status(500, why.to_string()), |()| Reply::ok())
        });
        Self { server, token: token.to_owned(), failpoints }
    }

    pub(crate) fn address(&self) -> &str {
        &self.server.address
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/failpoints", self.address())
    }

    /// The `params` of a fault that arms the service's hook.
    pub(crate) fn params(&self) -> String {
        format!("{{url: '{}', name: {}, token: '{}'}}", self.url(), Self::HOOK, self.token)
    }

    pub(crate) fn is_armed(&self) -> bool {
        self.failpoints.lock().unwrap().is_armed(Self::HOOK)
    }

    /// Arms the hook as someone other than Squall would.
    pub(crate) fn arm(&self) {
        let token = self.token.as_bytes();
        let body = format!(r#"{{"name":"{}"}}"#, Self::HOOK);
        let reply = self.failpoints.lock().unwrap().handle("POST", Some(token), body.as_bytes());
        assert_eq!(reply.status(), 200);
    }

    /// Forgets what is armed, as a new process would.
    pub(crate) fn restart(&self) {
        *self.failpoints.lock().unwrap() = Failpoints::new(Self::HOOK, &self.token);
    }

    pub(crate) fn stop(self) {
        let address = self.address().to_owned();
        drop(self);
        wait_until("the service's port is closed", || TcpStream::connect(&address).is_err());
    }

    pub(crate) fn control_requests(&self) -> Vec<Request> {
        self.server.requests().into_iter().filter(|request| request.path == "/failpoints").collect()
    }
}

fn control(failpoints: &Failpoints, request: &Request) -> Reply {
    let method = request.head.split(' ').next().unwrap().to_uppercase();
    let header = format!("{}: ", TOKEN_HEADER.to_lowercase());
    let token = request.head.lines().find_map(|line| line.strip_prefix(&header));
    let reply = failpoints.handle(&method, token.map(str::as_bytes), request.body.as_bytes());
    Reply::Status(reply.status(), reply.body().to_owned())
}
