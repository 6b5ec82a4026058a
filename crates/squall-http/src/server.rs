//! The accept loop of every HTTP/1.1 server in Squall.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// A server's limits, and how it treats a connection. A limit of `None` does not apply.
#[derive(Clone, Copy)]
pub struct HttpServer {
    /// How many connections are served at once. Further callers wait in the kernel's backlog.
    pub max_connections: Option<usize>,
    /// The size of the largest request head, in bytes. `None` is hyper's default of about 400 KiB.
    pub max_head_size: Option<usize>,
    /// How long a connection may take to send a request head, which includes the idle time before it.
    pub head_timeout: Option<Duration>,
    /// How long a connection may last in all.
    pub connection_timeout: Option<Duration>,
    /// How long a caller may leave a response unread before it is disconnected. Only Linux enforces this.
    pub unread_timeout: Option<Duration>,
    /// How long to wait after `accept` fails, which usually means that the process is out of descriptors.
    pub accept_pause: Duration,
    /// Whether a connection may carry more than one request.
    pub keep_alive: bool,
    /// Whether a caller that has closed its sending side still gets its response.
    pub half_close: bool,
    /// Whether header names are sent as `Content-Type` instead of `content-type`.
    pub title_case_headers: bool,
}

impl HttpServer {
    /// A server with no limits, for others to start from.
    pub const UNLIMITED: Self = Self {
        max_connections: None,
        max_head_size: None,
        head_timeout: None,
        connection_timeout: None,
        unread_timeout: None,
        accept_pause: Duration::from_millis(100),
        keep_alive: true,
        half_close: false,
        title_case_headers: false,
    };

    /// Answers each request with `handler`. It never returns, and dropping it closes every connection.
    pub async fn serve<F, B>(
        self,
        listener: TcpListener,
        handler: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> Infallible
    where
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if self.max_connections.is_some_and(|max| connections.len() >= max) {
                tracing::debug!(open = connections.len(), "accepting no connection until one closes");
                connections.join_next().await;
            }
            let stream = self.accept(&listener).await;
            let handler = handler.clone();
            let service = service_fn(move |request| {
                let response = handler(request);
                async { Ok::<_, Infallible>(response.await) }
            });
            let connection = self.protocol().serve_connection(TokioIo::new(stream), service);
            // An error or a timeout concerns only this caller.
            connections.spawn(async move {
                match self.connection_timeout {
                    Some(limit) => drop(timeout(limit, connection).await),
                    None => drop(connection.await),
                }
            });
        }
    }

    async fn accept(&self, listener: &TcpListener) -> TcpStream {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    #[cfg(target_os = "linux")]
                    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(self.unread_timeout);
                    return stream;
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection, so pausing");
                    sleep(self.accept_pause).await;
                }
            }
        }
    }

    fn protocol(&self) -> http1::Builder {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.head_timeout);
        http.keep_alive(self.keep_alive).half_close(self.half_close);
        http.title_case_headers(self.title_case_headers);
        if let Some(size) = self.max_head_size {
            http.max_buf_size(size);
        }
        http
    }
}

/// Makes a response whose whole body is known.
pub fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    const BRIEF: Duration = Duration::from_millis(200);
    const LONG: Duration = Duration::from_secs(30);
    const REQUEST: &str = "GET / HTTP/1.1\r\nconnection: close\r\n\r\n";

    async fn start(server: HttpServer) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(server.serve(listener, |_| async { response(StatusCode::OK, "text/plain", "hello") }));
        address
    }

    /// Sends `request`, and returns all that the server says until it closes the connection.
    async fn exchange(address: SocketAddr, request: &str) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        // The server resets a connection that it closes with unread bytes.
        let _ = timeout(LONG, stream.read_to_string(&mut answer)).await.expect("the connection stayed open");
        answer
    }

    #[tokio::test]
    async fn a_caller_beyond_the_limit_waits_for_a_free_connection() {
        let address = start(HttpServer { max_connections: Some(1), ..HttpServer::UNLIMITED }).await;
        let first = TcpStream::connect(address).await.unwrap();
        let mut second = Box::pin(exchange(address, REQUEST));
        assert!(timeout(BRIEF, &mut second).await.is_err());
        drop(first);
        assert!(second.await.ends_with("hello"));
    }

    #[tokio::test]
    async fn either_timeout_disconnects_a_silent_caller() {
        for server in [
            HttpServer { head_timeout: Some(BRIEF), ..HttpServer::UNLIMITED },
            HttpServer { connection_timeout: Some(BRIEF), ..HttpServer::UNLIMITED },
        ] {
            assert_eq!(exchange(start(server).await, "GET /").await, "");
        }
    }

    #[tokio::test]
    async fn a_head_beyond_the_limit_is_refused() {
        let address = start(HttpServer { max_head_size: Some(8 << 10), ..HttpServer::UNLIMITED }).await;
        let unfinished = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(9 << 10));
        assert!(exchange(address, &unfinished).await.starts_with("HTTP/1.1 431"));
    }
}
