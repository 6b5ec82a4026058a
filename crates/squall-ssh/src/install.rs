//! Finds Squall on a host, or sends this very program there.
//!
//! A copy is named after its SHA-256, so runners of different builds never replace each other's.

use std::env::consts::{ARCH, OS};

use squall_agent::{Machine, Task, VERSION, own_digest};
use squall_core::words::{printable, shell_word};
use squall_core::{Error, failed};
use squall_os::{error_text, own_binary};
use tokio::time::timeout;

use crate::login::{LOGIN_LIMIT, Login};

/// The folder of the copies, as a word of `sh`.
const CACHE: &str = r#""${XDG_CACHE_HOME:-$HOME/.cache}/squall""#;
/// How many days another build's copy is kept after it was sent.
const KEEP_DAYS: u32 = 7;

async fn digest() -> Result<&'static str, Error> {
    tokio::task::spawn_blocking(own_digest).await.map_err(Error::failed)?
}

/// The command that runs a task of the program whose path is in the shell's variable `file`.
fn run_file(task: Task<'_>) -> String {
    let words = task.command_on(Machine::Host, "");
    words[1..].iter().fold(r#""$file""#.to_owned(), |line, word| format!("{line} {}", shell_word(word)))
}

/// What a look at a host shows.
struct Survey<'a> {
    /// As `uname -sm` gives it.
    platform: &'a str,
    /// The name that the machine gives itself.
    machine: &'a str,
    /// The path of this very build.
    same_build: Option<&'a str>,
    /// The path of an installed Squall of this version.
    same_version: Option<&'a str>,
}

impl<'a> Survey<'a> {
    fn script(digest: &str, sudo: bool) -> String {
        let (is_build, is_version) = (run_file(Task::IsBuild { digest }), run_file(Task::CHECK));
        [
            if sudo { "sudo -n true || exit" } else { ":" },
            "uname -sm",
            r#"echo "machine $(uname -n)""#,
            &format!(r#"for file in {CACHE}/squall-{digest} "$(command -v squall)""#),
            &format!(r#"do {is_build} >/dev/null 2>&1 && echo "build $file" && exit"#),
            "done",
            &format!(r#"if {is_version} >/dev/null 2>&1; then echo "version $file"; fi"#),
        ]
        .join("; ")
    }

    fn read(output: &'a str) -> Self {
        let after = |prefix| output.lines().find_map(|line| line.strip_prefix(prefix));
        let platform = output.lines().next().unwrap_or_default();
        let machine = after("machine ").unwrap_or_default();
        Self { platform, machine, same_build: after("build "), same_version: after("version ") }
    }

    /// The program to use as the agent. `None` means that this one must be sent.
    fn choose(&self, own_platform: &str) -> Result<Option<&'a str>, Error> {
        let platform = printable(self.platform);
        if !platform.starts_with("Linux ") {
            return Err(failed!("it runs {platform}, and these faults need Linux"));
        }
        // A version's number does not tell its builds apart, so it is trusted only where this build cannot run.
        if platform.eq_ignore_ascii_case(own_platform) {
            return Ok(self.same_build);
        }
        self.same_version.map(Some).ok_or_else(|| {
            failed!("it runs {platform}, and this Squall is built for {own_platform}")
                .with_help(format!("install Squall {VERSION} there, on the PATH that `ssh` gets"))
        })
    }
}

pub(crate) struct Found {
    /// The name that the machine gives itself.
    pub(crate) machine: String,
    /// The path of a Squall that can be this runner's agent. `None` means that [`send`] can put one there.
    pub(crate) binary: Option<String>,
}

/// Looks around on the host, and changes nothing.
pub(crate) async fn find(login: &Login) -> Result<Found, Error> {
    let script = login.start(&Survey::script(digest().await?, login.sudo)).await?;
    let output = timeout(LOGIN_LIMIT, script.finish()).await;
    let output =
        output.unwrap_or_else(|_| Err(failed!("it did not answer within {}s", LOGIN_LIMIT.as_secs())));
    let chosen = output.and_then(|output| {
        let survey = Survey::read(&output);
        let binary = survey.choose(&format!("{OS} {ARCH}"))?.map(str::to_owned);
        Ok(Found { machine: survey.machine.to_owned(), binary })
    });
    chosen.map_err(|error| error.context(format!("cannot act on {}", login.describe())))
}

/// Sends this program to the host, and gives its path there. A copy that is cut short or does not run is deleted.
pub(crate) async fn send(login: &Login) -> Result<String, Error> {
    let digest = digest().await?;
    let unreadable = |error| failed!("cannot read Squall's own file: {}", error_text(&error));
    let mut own = tokio::fs::File::open(own_binary()).await.map_err(unreadable)?;
    let length = own.metadata().await.map_err(unreadable)?.len();
    let steps = [
        "set -e",
        "umask 077",
        &format!("cache={CACHE}"),
        r#"mkdir -p "$cache""#,
        &format!(r#"find "$cache" -type f -name "squall-*" -mtime +{KEEP_DAYS} -exec rm -f {{}} +"#),
        r#"file="$cache/squall-part-$$""#,
        r#"discard() { rm -f "$file"; }"#,
        "trap discard EXIT",
        r#"trap "exit 1" HUP PIPE TERM"#,
        r#"cat >"$file""#,
        &format!(r#"test $(wc -c <"$file") -eq {length}"#),
        r#"chmod 700 "$file""#,
        &run_file(Task::IsBuild { digest }),
        &format!(r#"mv "$file" "$cache/squall-{digest}""#),
        &format!(r#"echo "$cache/squall-{digest}""#),
    ];
    let mut script = login.start(&steps.join("; ")).await?;
    // If the script gives up before it has read everything, it says why.
    let _ = tokio::io::copy(&mut own, &mut script.input).await;
    let path = script.finish().await.map_err(|error| {
        let help = "`~/.cache/squall` there must have room and allow programs to run; or put this very build on its PATH";
        error.context(format!("cannot send Squall to {}", login.describe())).with_help(help)
    })?;
    Ok(path.trim_end_matches('\n').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installed_squall_of_the_same_version_is_used_only_where_this_build_cannot_run() {
        let choose = |output| Survey::read(output).choose("linux x86_64").map_err(|error| error.message);
        assert_eq!(choose("Linux x86_64\nbuild /a b/squall\n"), Ok(Some("/a b/squall")));
        assert_eq!(choose("Linux x86_64\nversion /bin/squall\n"), Ok(None));
        assert_eq!(choose("Linux aarch64\nversion /bin/squall\n"), Ok(Some("/bin/squall")));
        assert!(choose("Linux aarch64\n").unwrap_err().contains("built for linux x86_64"));
        assert!(choose("Darwin arm64\nversion /bin/squall\n").unwrap_err().contains("need Linux"));
    }
}
