//! What each hook does, armed and not.

use std::panic::catch_unwind;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use squall_failpoint::Failpoints;

const SHORT: Duration = Duration::from_millis(50);

fn armed(name: &str) -> Failpoints {
    let failpoints = Failpoints::new("*", "s3cret");
    let body = format!(r#"{{"name":"{name}"}}"#);
    assert_eq!(failpoints.handle("POST", Some(b"s3cret"), body.as_bytes()).status(), 200);
    failpoints
}

fn is_ready(future: impl Future) -> bool {
    pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

#[test]
fn a_hook_that_is_allowed_but_not_armed_does_nothing() {
    let failpoints = armed("other");
    failpoints.fail("hook").unwrap();
    failpoints.panic("hook");
    failpoints.blocking_delay("hook", Duration::MAX);
    assert!(is_ready(failpoints.delay("hook", Duration::MAX)));
}

#[test]
fn an_armed_hook_fails_panics_or_blocks() {
    let failpoints = armed("hook");
    let error = std::io::Error::from(failpoints.clone().fail("hook").unwrap_err());
    assert_eq!(error.to_string(), "failure injected at failpoint `hook`");
    let panic = catch_unwind(|| failpoints.panic("hook")).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&error.to_string()));
    let began = Instant::now();
    failpoints.blocking_delay("hook", SHORT);
    assert!(began.elapsed() >= SHORT);
}

#[tokio::test]
async fn a_long_async_delay_holds_up_neither_the_thread_nor_a_short_one() {
    let failpoints = armed("hook");
    let began = Instant::now();
    assert!(!is_ready(failpoints.delay("hook", Duration::MAX)));
    tokio::select! {
        biased;
        () = tokio::time::sleep(Duration::from_secs(90)) => panic!("the short delay never ended"),
        () = failpoints.delay("hook", Duration::from_secs(3600)) => panic!("the long delay ended"),
        () = async {
            failpoints.delay("hook", SHORT).await;
            let shared = failpoints.clone();
            tokio::spawn(async move { shared.delay("hook", SHORT).await }).await.unwrap();
        } => assert!(began.elapsed() >= SHORT * 2),
    }
}

#[test]
fn debug_output_leaves_out_the_token() {
    assert_eq!(format!("{:?}", armed("hook")), r#"Failpoints { allowed: {"*"}, armed: {"hook"}, .. }"#);
}
