//! One unary gRPC call over containerd's socket.

use std::io::{self, ErrorKind};
use std::time::Duration;

use prost::Message;
use reqwest::ClientBuilder;
use squall_core::words::printable;
use squall_core::{Cause, Error, failed};
use squall_os::error_text;

use super::Containerd;

const ANSWER_LIMIT: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 16 << 20;
/// A message follows a byte that says whether it is compressed, and its length in four bytes.
const PREFIX: usize = 5;
const OK: &str = "0";
const NOT_FOUND: &str = "5";

impl Containerd {
    /// Calls a method of one of containerd's services. `None` means that what it names does not exist.
    pub(super) async fn call<A: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<Option<A>, Error> {
        let explain = |error: reqwest::Error| self.explain(&error);
        let length = (request.encoded_len() as u32).to_be_bytes();
        let client = self.client()?.http2_prior_knowledge().build().map_err(Error::failed)?;
        let request = client
            .post(format!("http://containerd/containerd.services.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .header("containerd-namespace", &self.namespace)
            .timeout(ANSWER_LIMIT)
            .body([&[0], &length[..], &request.encode_to_vec()].concat());
        let mut response = request.send().await.map_err(explain)?;
        // A call that fails has no message, so its status comes with the headers.
        let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
        match header("grpc-status") {
            None | Some(OK) => {}
            Some(NOT_FOUND) => return Ok(None),
            Some(_) => {
                let why: String = header("grpc-message").unwrap_or_default().chars().take(400).collect();
                return Err(failed!("containerd refused the request: {}", printable(&why)));
            }
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_ANSWER {
                return Err(failed!("containerd's answer is too large"));
            }
        }
        let answer = body.get(PREFIX..).and_then(|message| A::decode(message).ok());
        answer.map(Some).ok_or_else(|| failed!("what answers at {} is not containerd", self.socket.display()))
    }

    #[cfg(unix)]
    fn client(&self) -> Result<ClientBuilder, Error> {
        Ok(squall_http::client_without_tls()?.unix_socket(self.socket.clone()))
    }

    #[cfg(not(unix))]
    fn client(&self) -> Result<ClientBuilder, Error> {
        Err(failed!("Squall reaches containerd only through a Unix socket"))
    }

    fn explain(&self, error: &reqwest::Error) -> Error {
        let socket = self.socket.display();
        let causes =
            std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |&cause| cause.source());
        let root = causes.last().unwrap_or(error);
        let system = root.downcast_ref::<io::Error>();
        match system.map(io::Error::kind) {
            _ if error.is_timeout() => {
                failed!("containerd at {socket} did not answer within {}s", ANSWER_LIMIT.as_secs())
            }
            Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                failed!("no containerd listens at {socket}")
                    .with_help("start it, or name another socket with `CONTAINERD_ADDRESS`")
            }
            Some(ErrorKind::PermissionDenied) => failed!("this user may not use containerd at {socket}")
                .with_help("run Squall as root")
                .because(Cause::NeedsRoot),
            _ => failed!(
                "cannot reach containerd at {socket}: {}",
                system.map_or_else(|| root.to_string(), error_text)
            ),
        }
    }
}
