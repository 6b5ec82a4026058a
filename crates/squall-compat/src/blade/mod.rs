//! ChaosBlade's command line, translated onto ours. Nothing here acts.

mod actions;
mod create;
mod file;
mod network;
mod places;
mod process;
mod record;
mod refused;
mod resources;
mod script;
mod sources;
mod wording;
mod words;

use squall_core::words::quote;

use self::record::Spelling;
pub use self::record::{Record, Selection, State, success};
pub use self::wording::Wording;
use self::words::Words;

/// The name under which this program answers as ChaosBlade does.
pub const PROGRAM: &str = "blade";

#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    /// The program was called as `squall`, so Squall's spellings come first and its output is kept.
    Squall,
    Blade,
}

/// What a translation needs to know about the machine.
pub trait Machine {
    fn has_kind(&self, name: &str) -> bool;
    /// The names of a kind's parameters.
    fn parameters(&self, kind: &str) -> Vec<String>;
    fn cpus(&self) -> u32;
    fn current_context(&self, kubeconfig: &str) -> Option<String>;
}

pub enum Request {
    /// The command line is in Squall's spelling, and needs no translation.
    Native,
    Create(Creation),
    Destroy {
        selection: Selection,
        forgets: bool,
    },
    Status(Selection),
    Version,
}

pub struct Creation {
    /// The Squall command line, without the program, `--uid` and `--dry-run`.
    pub args: Vec<String>,
    pub id: Option<String>,
    pub is_dry_run: bool,
    /// The command as it was typed, which becomes the run's name.
    pub spelling: String,
    /// The environment variables that the command line needs, such as `KUBECONFIG`.
    pub env: Vec<(&'static str, String)>,
    /// Rewrites the messages of that command line for the person who typed the other.
    pub wording: Wording,
    /// The faults to destroy first.
    pub replaces: Option<Selection>,
}

pub struct Refusal {
    code: Code,
    pub message: String,
}

#[derive(Clone, Copy)]
enum Code {
    NeedsRoot = 43000,
    Unsupported = 44000,
    Missing = 45000,
    Malformed = 46000,
    Unusable = 47000,
    NoProcess = 47001,
    NoPod = 47008,
    NoContainer = 47010,
    NoFile = 63041,
    Failed = 63063,
    Database = 67001,
    NoRecord = 67002,
}

/// Translates the arguments after the program's name. The second value says whether they ask for JSON.
pub fn translate(args: &[String], voice: Voice, machine: &dyn Machine) -> (Result<Request, Refusal>, bool) {
    let mut given = Words::parse(args, true);
    let creates = given.words.first().is_some_and(|command| ["create", "c"].contains(&command.as_str()));
    if creates
        && !create::is_theirs(
            &Words { words: given.words.iter().skip(1).take(3).cloned().collect(), ..given.clone() },
            voice,
            machine,
        )
    {
        given = Words::parse(args, false);
    } else {
        // There is no more to log.
        given.take("debug");
    }
    let wants_json = given.flags.iter().any(|(name, value)| name == "output" && value == "json");
    (request(given, voice, machine), wants_json)
}

fn request(mut given: Words, voice: Voice, machine: &dyn Machine) -> Result<Request, Refusal> {
    if given.words.is_empty() || given.has("help") {
        return Ok(Request::Native);
    }
    let command = given.words.remove(0);
    let is_blade = voice == Voice::Blade;
    match command.as_str() {
        "create" | "c" if given.words.is_empty() => Ok(Request::Native),
        "create" | "c" if is_blade || create::is_theirs(&given, voice, machine) => {
            create::translate(given, voice, machine).map(Request::Create)
        }
        "destroy" | "d"
            if is_blade || given.words.len() > 1 || given.has("force-remove") || given.has("uid") =>
        {
            destroy(given)
        }
        "status" | "s" if is_blade || is_their_status(&given) => status(given, voice).map(Request::Status),
        "version" | "v" if is_blade => Ok(Request::Version),
        "prepare" | "p" => {
            let refusal =
                given.words.first().and_then(|what| refused::by_target(what, &format!("prepare {what}")));
            refusal.map_or(Ok(Request::Native), Err)
        }
        "revoke" | "r" | "query" | "q" | "check" | "k" | "server" | "srv" if is_blade => {
            Err(Refusal::unsupported(&quote(&command), "`squall doctor` says what works here"))
        }
        _ => Ok(Request::Native),
    }
}

fn destroy(mut given: Words) -> Result<Request, Refusal> {
    let forgets = given.switch("force-remove")?;
    let id = given.take("uid");
    if forgets && given.has("untrusted") {
        return Err(Refusal::unsupported(
            "`--force-remove` under `--untrusted`",
            "a person must drop the record",
        ));
    }
    if given.has("dry-run") {
        return Err(Refusal::unsupported("`destroy --dry-run`", "`status` shows what would be destroyed"));
    }
    given.flags.retain(|(name, _)| name == "context" || !create::is_ours(name));
    let selection = match (given.words.as_slice(), id) {
        ([], None) => return Err(Refusal::missing("uid")),
        ([], id) | ([_, _, ..], id @ Some(_)) => Selection { id, ..Selection::default() },
        ([id], _) => Selection { id: Some(id.clone()), ..Selection::default() },
        (words, None) => {
            let Spelling { words, flags } = Spelling::new(create::canonical(words), &given.flags);
            Selection {
                target: Some(words[0].clone()),
                action: Some(words[1..].join(" ")),
                flags,
                ..Selection::default()
            }
        }
    };
    if given.words.len() < 2 {
        // The record knows its own cluster.
        given.only("target", "k8s")?;
        given.take("kubeconfig");
        given.take("waiting-time");
        given.finish()?;
    }
    Ok(Request::Destroy { selection, forgets })
}

fn state_named(name: &str) -> Option<State> {
    State::ALL.into_iter().find(|state| state.name().eq_ignore_ascii_case(name))
}

fn is_their_status(given: &Words) -> bool {
    given.flags.iter().any(|(name, value)| match name.as_str() {
        "uid" | "target" | "action" | "flag-filter" | "asc" => true,
        "type" => ["c", "d", "destroy"].contains(&value.as_str()),
        "status" => state_named(value).is_some(),
        "limit" => value.contains(','),
        _ => false,
    })
}

fn status(mut given: Words, voice: Voice) -> Result<Selection, Refusal> {
    given.flags.retain(|(name, _)| !["output", "untrusted"].contains(&name.as_str()));
    let id = given.take("uid").or(given.words.pop());
    match given.take("type").as_deref() {
        None if id.is_none() && voice == Voice::Blade => return Err(Refusal::missing("type|uid")),
        None | Some("create" | "destroy" | "c" | "d") => {}
        Some(other) => return Err(Refusal::unsupported(&quote(&format!("--type {other}")), "use `create`")),
    }
    let named = |name: String| {
        state_named(&name)
            .ok_or_else(|| Refusal::malformed("status", &name, "Created, Success, Error or Destroyed"))
    };
    let limit = given.take("limit");
    let (skip, most) = limit.as_deref().map(|limit| limit.split_once(',').unwrap_or(("0", limit))).unzip();
    let count =
        |text: &str| text.trim().parse().map_err(|_| Refusal::malformed("limit", text, "N or OFFSET,N"));
    let selection = Selection {
        id,
        is_oldest_first: given.switch("asc")?,
        skip: skip.map(count).transpose()?.unwrap_or(0),
        most: most.map(count).transpose()?,
        target: given.take("target"),
        action: given.take("action"),
        state: given.take("status").map(named).transpose()?,
        flags: Vec::new(),
        text_in_flags: given.take("flag-filter").unwrap_or_default(),
        link: None,
    };
    given.finish().map(|()| selection)
}
