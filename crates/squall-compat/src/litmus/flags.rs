//! litmus-lite's spellings of flags and variables.

use std::ffi::OsString;

/// Rewrites Go-style flags: `-strict` becomes `--strict`, and `-yes=false` is dropped.
///
/// `takes_value` says of a flag's name whether it has a value, or `None` if there is no such flag.
pub fn translate_flags(
    args: impl IntoIterator<Item = OsString>,
    takes_value: impl Fn(&str) -> Option<bool>,
) -> Vec<OsString> {
    let mut args = args.into_iter();
    let mut translated = Vec::new();
    while let Some(arg) = args.next() {
        if arg == "--" {
            translated.push(arg);
            break;
        }
        let flag = arg
            .to_str()
            .and_then(|arg| arg.strip_prefix("--").or_else(|| arg.strip_prefix('-')))
            .unwrap_or_default();
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        match (takes_value(name), value) {
            (None, _) => translated.push(arg),
            (Some(false), Some("false" | "0")) => {}
            (Some(false), Some("true" | "1")) => translated.push(format!("--{name}").into()),
            (Some(has_value), _) => {
                translated.push(format!("--{flag}").into());
                // The value is the next argument, whatever it looks like.
                translated.extend(args.by_ref().take(usize::from(has_value && value.is_none())));
            }
        }
    }
    translated.extend(args);
    translated
}

/// The variable that stands in when one of ours, such as `SQUALL_HOME`, is not set.
pub fn fallback_variable(ours: &str) -> Option<String> {
    ours.strip_prefix("SQUALL_").map(|name| format!("LITMUS_LITE_{name}"))
}
