//! The variables. They are read once in a process, so each case gets a process of its own.

use std::env::current_exe;
use std::process::Command;

#[test]
#[ignore = "the test below runs it, with an environment"]
fn print_the_reply_to_an_arm() {
    let reply = squall_failpoint::global().handle("POST", Some(b"right"), br#"{"name":"hook"}"#);
    println!("status {}", reply.status());
}

#[test]
fn squalls_variables_come_before_their_fall_backs() {
    let list = "SQUALL_FAILPOINT";
    let token = "SQUALL_FAILPOINT_TOKEN";
    let other_list = "LITMUS_LITE_FAILPOINT";
    let other_token = "LITMUS_LITE_FAILPOINT_TOKEN";
    for (variables, status) in [
        (vec![], 401),
        (vec![(list, "hook")], 401),
        (vec![(token, "right")], 403),
        (vec![(list, "hook"), (token, "right\n")], 200),
        (vec![(other_list, "*"), (other_token, "right")], 200),
        (vec![(list, "hook"), (token, "wrong"), (other_token, "right")], 401),
        (vec![(list, ""), (other_list, "*"), (token, "right")], 403),
    ] {
        let mut command = Command::new(current_exe().unwrap());
        command.args(["print_the_reply_to_an_arm", "--ignored", "--nocapture"]);
        let stdout = command.env_clear().envs(variables.clone()).output().unwrap().stdout;
        assert!(String::from_utf8(stdout).unwrap().contains(&format!("status {status}")), "{variables:?}");
    }
}
