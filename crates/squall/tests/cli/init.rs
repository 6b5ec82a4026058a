//! `squall init`: editors' settings gain our server and lose nothing.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::{BINARY, Sandbox, transcript};

fn binary() -> String {
    fs::canonicalize(BINARY).unwrap().display().to_string()
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn each_editor_gets_its_own_files() {
    let transcript = transcript!();
    let plain = json!({"mcpServers": {"squall": {"command": binary(), "args": ["mcp", "serve"]}}});
    let cursor = Sandbox::new();
    cursor.squall(&["init"]).exits(0).record(&transcript);
    assert_eq!((&cursor.json(".mcp.json"), &cursor.json(".cursor/mcp.json")), (&plain, &plain));
    assert!(cursor.read(".cursor/rules/squall.mdc").starts_with("---\ndescription:"));
    cursor.write(".cursor/rules/squall.mdc", "mine");
    cursor.squall(&["init"]).exits(0).never_says("wrote");
    assert_eq!(cursor.read(".cursor/rules/squall.mdc"), "mine");

    let claude = Sandbox::new();
    let said = claude.squall(&["init", "-editor", "claude-code", "-output", "json"]).exits(0).json();
    assert_eq!(said, json!({"files": [{"path": ".mcp.json", "changed": true}]}));
    assert!(claude.json(".mcp.json") == plain && !claude.has(".cursor"));

    let code = Sandbox::new();
    code.squall(&["init", "--editor", "vscode"]).exits(0);
    let server = json!({"type": "stdio", "command": binary(), "args": ["mcp", "serve"]});
    assert_eq!(code.json(".vscode/mcp.json"), json!({"servers": {"squall": server}}));
    assert!(!code.has(".mcp.json"));
}

#[test]
fn other_servers_key_order_earlier_variables_links_and_modes_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "shared.json",
        r#"{"z": 1, "mcpServers": {"squall": {"env": {"OLD_TOKEN": "x", "Z": "1", "A": "2"}, "command": "old"},
            "other": {"url": "u"}}, "a": []}"#,
    );
    fs::set_permissions(sandbox.path("shared.json"), Permissions::from_mode(0o600)).unwrap();
    symlink("shared.json", sandbox.path(".mcp.json")).unwrap();
    sandbox
        .squall(&["init", "--env", "OLD_TOKEN=", "--env", "B=x=1,y", "--env", "SQUALL_HOME=state"])
        .exits(0);
    let merged = sandbox.json("shared.json");
    let servers = &merged["mcpServers"];
    let server = &merged["mcpServers"]["squall"];
    assert_eq!((keys(&merged), keys(servers)), (vec!["z", "mcpServers", "a"], vec!["squall", "other"]));
    assert_eq!((&servers["other"], &server["command"]), (&json!({"url": "u"}), &json!(binary())));
    assert_eq!(keys(&server["env"]), ["Z", "A", "B", "SQUALL_HOME"]);
    assert_eq!(server["env"]["B"], "x=1,y");
    assert_eq!(server["env"]["SQUALL_HOME"], json!(sandbox.path("").canonicalize().unwrap().join("state")));
    assert!(sandbox.path(".mcp.json").is_symlink());
    assert_eq!(sandbox.path("shared.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn one_file_that_cannot_be_parsed_leaves_all_as_they_were() {
    let transcript = transcript!();
    let broken: [&[u8]; 6] = [
        b"{\n// mine\n}",
        b"{\"mcpServers\": {",
        b"[]",
        b"\xff\xfe",
        br#"{"mcpServers": []}"#,
        br#"{"mcpServers": {"squall": {"env": "x"}}}"#,
    ];
    for text in broken {
        let sandbox = Sandbox::new();
        sandbox.write(".mcp.json", "{}");
        sandbox.write(".cursor/mcp.json", text);
        transcript.case(text.escape_ascii());
        sandbox.squall(&["init", "--env", "A=1"]).exits(1).record(&transcript);
        assert_eq!(fs::read(sandbox.path(".cursor/mcp.json")).unwrap(), text);
        assert!(sandbox.read(".mcp.json") == "{}" && !sandbox.has(".cursor/rules"));
    }
}

#[test]
fn secrets_and_malformed_variables_are_refused_and_not_repeated() {
    let sandbox = Sandbox::new();
    let urls = "PUSH=http://127.0.0.1/a,http://me:hunter2@127.0.0.1/b";
    for setting in ["MY_Token=hunter2", "API_KEY=hunter2", urls, "hunter2", "=hunter2", "A B=hunter2"] {
        sandbox.squall(&["init", "--env", setting]).exits(2).never_says("hunter2");
    }
    assert!(!sandbox.has(".mcp.json") && !sandbox.has(".cursor"));
}
