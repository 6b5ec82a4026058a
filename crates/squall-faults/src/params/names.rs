//! Host names as parameters.

use squall_core::diagnostic::Problem;
use squall_core::words::quote;

const MOST: usize = 32;
/// The longest name. It is a little less than DNS allows, because nftables sees only the start of a packet.
pub(crate) const LONGEST: usize = 238;

/// A name in its normal form: in lower case, and without a final dot.
pub(crate) fn normal(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

/// The names in their normal form, sorted and without repeats.
pub(crate) fn distinct(names: &[String]) -> Vec<String> {
    let mut names: Vec<String> = names.iter().map(|name| normal(name)).collect();
    names.sort();
    names.dedup();
    names
}

/// Whether a name in its normal form is a host name. Underscores are allowed, because containers and service records
/// have them.
pub(crate) fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.len() <= LONGEST && name.split('.').all(is_label) && name.parse::<std::net::IpAddr>().is_err()
}

pub(crate) fn check(key: &'static str, names: &[String]) -> Vec<Problem> {
    if names.len() > MOST {
        return vec![Problem::new(
            key,
            format!("`{key}` has too many names"),
            format!("the limit is {MOST}"),
        )];
    }
    let help = format!(
        "write one whole name for each entry, such as `api.example.com`: no wildcard, port or address, \
         and at most {LONGEST} characters"
    );
    let wrong = names.iter().filter(|name| !is_host_name(&normal(name)));
    wrong.map(|name| Problem::new(key, format!("{} is not a host name", quote(name)), &help)).collect()
}
