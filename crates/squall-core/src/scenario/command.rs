//! A scenario's command: a program, such as a test suite, that runs once under the faults and must succeed.

use std::time::Duration;

use super::folders::Folder;
use crate::diagnostic::Origin;
use crate::document::Node;
use crate::secrets::Text;
use crate::words::shell_word;

#[derive(Clone)]
pub struct Command {
    pub script: Text,
    /// Where it runs. `None` is Squall's own working folder, for a command that was typed after `--`.
    pub folder: Option<Folder>,
    /// How long it may run.
    pub timeout: Option<Duration>,
    /// How long it may go without output and without a new connection.
    pub silence: Option<Duration>,
}

/// What the command line adds to every scenario that is read.
#[derive(Clone, Debug, Default)]
pub struct Typed {
    /// The words after `--`, which take the place of the file's `command`.
    pub command: Vec<String>,
    /// Whether `--decrypt` was given.
    pub decrypts: bool,
}

impl Typed {
    /// The command as a shell script in which each word stays as it was typed. `None` if there is no command.
    fn script(&self) -> Option<String> {
        // Two quotes inside a quoted word change nothing for the shell, and keep a scenario from expanding it.
        let words = self.command.iter().map(|word| shell_word(word).replace("${env:", "$''{env:"));
        (!self.command.is_empty()).then(|| words.collect::<Vec<_>>().join(" "))
    }

    pub(super) fn apply(&self, root: &mut Node) {
        if let Some(script) = self.script() {
            root.set(
                "command",
                Node { origin: Origin::Flag("-- COMMAND".into()), ..Node::from_json(&script.into()) },
            );
        }
        let may_decrypt = |proxy: &&mut Node| {
            intercepts(proxy) && proxy.get_str("protocol").is_none_or(|protocol| protocol == "http")
        };
        for proxy in root.items_mut("proxies").iter_mut().filter(|_| self.decrypts).filter(may_decrypt) {
            proxy.set("decrypt", Node::scalar("true", &Origin::Flag("--decrypt".into())));
        }
    }
}

/// Whether an entry of `proxies` takes the connections of the programs that Squall starts.
pub(super) fn intercepts(proxy: &Node) -> bool {
    ["listen", "from", "into"].iter().all(|key| proxy.get(key).is_none())
}
