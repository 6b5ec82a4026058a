//! A command line as words and flags. Each flag must be taken by someone, so none is ignored.

use squall_core::words::quote;

use super::{Code, Refusal};

/// The flags of ChaosBlade and of Squall that take no value.
const SWITCHES: &[&str] = &[
    "all",
    "allow-commands",
    "allow-no-effect",
    "asc",
    "async",
    "auto-create-dir",
    "avoid-being-killed",
    "blade-override",
    "chaosblade-override",
    "debug",
    "delete-file",
    "directory",
    "dry-run",
    "enable-backup",
    "enable-base64",
    "escape",
    "force",
    "force-remove",
    "forget",
    "help",
    "ignore-not-found",
    "ignore-peer-port",
    "in-sudo",
    "include-buffer-cache",
    "nohup",
    "override-blade-release",
    "read",
    "retain-handle",
    "ssh-key-passphrase",
    "untrusted",
    "version",
    "write",
    "yes",
];

#[derive(Clone, Default)]
pub(super) struct Words {
    pub(super) words: Vec<String>,
    /// The flags with their values. A switch has the value `true`.
    pub(super) flags: Vec<(String, String)>,
}

pub(super) fn is_switch(name: &str) -> bool {
    SWITCHES.contains(&name)
}

impl Words {
    /// Splits arguments into words and flags. A plugin's flag may have any name, so without `knows_switches`
    /// only the argument after a flag tells whether it has a value.
    pub(super) fn parse(args: &[String], knows_switches: bool) -> Self {
        let mut parsed = Self::default();
        let mut args = args.iter().peekable();
        while let Some(arg) = args.next() {
            if arg == "--" {
                parsed.words.extend(args.by_ref().cloned());
            } else if let Some(flag) = arg.strip_prefix("--").or_else(|| arg.strip_prefix('-')) {
                let (name, value) =
                    flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
                let short =
                    [("a", "async"), ("d", "debug"), ("e", "endpoint"), ("h", "help"), ("n", "nohup")];
                let name = short.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
                let is_switch = is_switch(name) && (knows_switches || parsed.words.len() < 3);
                let is_flag = |next: &str| {
                    next.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_alphabetic))
                };
                let value =
                    value.or_else(|| args.next_if(|next| !is_switch && !is_flag(next)).map(String::as_str));
                let unsaid = if is_switch || !knows_switches { "true" } else { "" };
                parsed.flags.push((name.to_owned(), value.unwrap_or(unsaid).to_owned()));
            } else {
                parsed.words.push(arg.clone());
            }
        }
        parsed
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.flags.iter().any(|(given, _)| given == name)
    }

    /// Takes a flag's value. If the flag is repeated the last one counts, and an empty value counts as none.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        let taken = self.flags.extract_if(.., |(given, _)| given == name).last();
        taken.map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    pub(super) fn needed(&mut self, name: &str) -> Result<String, Refusal> {
        self.take(name).ok_or_else(|| Refusal::missing(name))
    }

    pub(super) fn switch(&mut self, name: &str) -> Result<bool, Refusal> {
        match self.take(name).as_deref() {
            Some("true" | "1") => Ok(true),
            None | Some("false" | "0") => Ok(false),
            Some(other) => Err(Refusal::malformed(name, other, "`true` or `false`")),
        }
    }

    pub(super) fn number(&mut self, name: &str) -> Result<Option<u32>, Refusal> {
        let parse =
            |text: String| text.trim().parse().map_err(|_| Refusal::malformed(name, &text, "a whole number"));
        self.take(name).map(parse).transpose()
    }

    /// Takes the items of a flag's list, which commas separate. Empty items are left out, and so is an empty list.
    pub(super) fn list(&mut self, name: &str) -> Option<Vec<String>> {
        let list = self.take(name)?;
        let items = list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned);
        Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
    }

    /// Accepts a flag only with the value that describes what Squall does anyway.
    pub(super) fn only(&mut self, name: &str, usual: &str) -> Result<(), Refusal> {
        match self.take(name).filter(|value| value != usual) {
            Some(value) => Err(Refusal::unsupported(
                &quote(&format!("--{name} {value}")),
                &format!("only `{usual}` has"),
            )),
            None => Ok(()),
        }
    }

    /// Refuses any flag that the translation has not taken.
    pub(super) fn finish(self) -> Result<(), Refusal> {
        let is_off = |name: &str, value: &str| is_switch(name) && value == "false";
        match self.flags.iter().find(|(name, value)| !is_off(name, value)) {
            Some((name, _)) => {
                Err(Refusal::unsupported(&quote(&format!("--{name}")), "leave it out, or check its spelling"))
            }
            None => Ok(()),
        }
    }
}

impl Refusal {
    pub(super) fn missing(name: &str) -> Self {
        Self { code: Code::Missing, message: format!("less parameter: `{name}`") }
    }

    pub(super) fn malformed(name: &str, value: &str, wanted: &str) -> Self {
        Self {
            code: Code::Malformed,
            message: format!("`--{name}` is {}, and must be {wanted}", quote(value)),
        }
    }

    pub(super) fn unsupported(what: &str, help: &str) -> Self {
        Self { code: Code::Unsupported, message: format!("{what} has no form in Squall; {help}") }
    }
}
