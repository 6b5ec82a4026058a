//! The control protocol, through the built-in listener.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use squall_failpoint::Failpoints;

const TOKEN: &str = "S3cret";

struct Service {
    failpoints: Failpoints,
    address: SocketAddr,
}

impl Service {
    fn new(allowed: &str, token: &str) -> Self {
        let failpoints = Failpoints::new(allowed, token);
        Self { address: failpoints.listen("127.0.0.1:0").unwrap().unwrap(), failpoints }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        stream
    }

    fn raw(&self, request: &[u8]) -> String {
        let mut stream = self.connect();
        let mut response = String::new();
        stream.write_all(request).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn send(&self, method: &str, token: Option<&str>, body: &str) -> String {
        let token = token.map(|token| format!("x-litmus-lite-token: {token}\r\n")).unwrap_or_default();
        let length = body.len();
        self.raw(
            format!("{method} /any/path HTTP/1.1\r\n{token}Content-Length: {length}\r\n\r\n{body}")
                .as_bytes(),
        )
    }

    fn post(&self, body: &str) -> String {
        self.send("POST", Some(TOKEN), body)
    }
}

fn status(response: &str) -> &str {
    response.split(' ').nth(1).unwrap()
}

fn body(response: &str) -> &str {
    response.split_once("\r\n\r\n").unwrap().1
}

#[test]
fn hooks_are_armed_listed_in_order_and_disarmed() {
    let service = Service::new(" write, read,,write ", TOKEN);
    assert_eq!(body(&service.send("GET", Some(TOKEN), "")), r#"{"allowed":["read","write"],"armed":[]}"#);
    assert_eq!(status(&service.post(r#"{"name":"write"}"#)), "200");
    assert!(service.failpoints.is_armed("write") && !service.failpoints.is_armed("read"));
    let both = service.post(r#"{"name":"read","armed":true}"#);
    assert_eq!(body(&both), r#"{"allowed":["read","write"],"armed":["read","write"]}"#);
    let one = service.post(r#"{"name":"write","armed":false}"#);
    assert_eq!(body(&one), r#"{"allowed":["read","write"],"armed":["read"]}"#);
    assert!(!service.failpoints.is_armed("write") && service.failpoints.is_armed("read"));
}

#[test]
fn the_token_is_checked_before_anything_else() {
    let service = Service::new("write", TOKEN);
    for token in [None, Some(""), Some("s3cret"), Some("S3cre"), Some("S3cretS3cret")] {
        for (method, body) in [("GET", ""), ("POST", r#"{"name":"write"}"#), ("POST", "{"), ("PUT", "")] {
            assert_eq!(status(&service.send(method, token, body)), "401", "{token:?} {method} {body}");
        }
    }
    assert!(!service.failpoints.is_armed("write"));
    assert_eq!(status(&service.raw(b"POST / HTTP/1.1\r\nContent-Length: 10\r\n\r\n")), "401");
}

#[test]
fn a_service_without_a_token_refuses_everyone() {
    let service = Service::new("*", "");
    for token in [None, Some(""), Some(TOKEN)] {
        assert_eq!(status(&service.send("GET", token, "")), "401");
    }
}

#[test]
fn a_bad_body_is_400_and_arms_nothing() {
    let service = Service::new("write", TOKEN);
    let padded = |length: usize| format!("{:length$}", r#"{"name":"write"}"#);
    for bad in [
        "",
        "{",
        r#"["write"]"#,
        r#"{"name":1}"#,
        r#"{"name":"write","armed":"yes"}"#,
        r#"{"name":"write","ttl":5}"#,
        r#"{"name":"write"} and more"#,
        &"[".repeat(4000),
        &padded(4097),
        &padded(60_000),
    ] {
        assert_eq!(status(&service.post(bad)), "400", "{bad:.40}");
    }
    assert!(!service.failpoints.is_armed("write"));
    assert_eq!(status(&service.post(&padded(4096))), "200");
}

#[test]
fn only_a_listed_hook_can_be_armed_but_any_can_be_disarmed() {
    let service = Service::new("write", TOKEN);
    for name in ["other", "", "*"] {
        assert_eq!(status(&service.post(&format!(r#"{{"name":"{name}"}}"#))), "403");
        assert_eq!(status(&service.post(&format!(r#"{{"name":"{name}","armed":false}}"#))), "200");
    }
}

#[test]
fn a_star_allows_any_name_but_not_any_number_of_them() {
    let service = Service::new("*", TOKEN);
    assert_eq!(status(&service.post("{}")), "403");
    let arm = |number: &usize| status(&service.post(&format!(r#"{{"name":"\"{number}"}}"#))) == "200";
    assert_eq!((0..300).take_while(arm).count(), 256);
    assert!(arm(&0) && service.failpoints.is_armed("\"0"));
}

#[test]
fn other_methods_are_405() {
    let service = Service::new("write", TOKEN);
    for method in ["PUT", "DELETE", "HEAD"] {
        let response = service.send(method, Some(TOKEN), "");
        assert_eq!(status(&response), "405");
        assert!(response.contains("\r\nAllow: GET, POST\r\n"));
        assert_eq!(body(&response).is_empty(), method == "HEAD");
    }
}

#[test]
fn what_is_not_http_is_400() {
    let service = Service::new("write", TOKEN);
    let long = format!("GET / HTTP/1.1\r\nPadding: {}\r\n\r\n", "x".repeat(9000));
    for bad in [b"\xff\x00\r\n\r\n", &b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n"[..], long.as_bytes()] {
        assert_eq!(status(&service.raw(bad)), "400");
    }
}

#[test]
fn idle_callers_are_dropped_and_cannot_keep_others_out() {
    let service = Service::new("write", TOKEN);
    let idle: Vec<_> = (0..12).map(|_| service.connect()).collect();
    assert_eq!(status(&service.post(r#"{"name":"write"}"#)), "200");
    for mut stream in idle {
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_taken_address_is_an_error_unless_no_hook_is_listed() {
    let taken = Service::new("write", TOKEN).address;
    assert!(Failpoints::new("write", TOKEN).listen(taken).is_err());
    assert_eq!(Failpoints::new(" , ", TOKEN).listen(taken).unwrap(), None);
}
