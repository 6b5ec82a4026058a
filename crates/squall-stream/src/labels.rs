//! Reads the labels that a user puts on a stream.

use squall_core::Error;
use squall_core::secrets::{MASK, is_secret_key, mask_text};
use squall_core::words::quote;

use crate::envelope::Labels;

const MAX_LABELS: usize = 32;
const MAX_LABEL_BYTES: usize = 512;

/// Parses `KEY=VALUE` pairs, and masks the values that look like secrets.
pub fn parse_labels(given: &[String]) -> Result<Labels, Error> {
    if given.len() > MAX_LABELS || given.iter().any(|label| label.len() > MAX_LABEL_BYTES) {
        let help = format!("the limits are {MAX_LABELS} labels, and {MAX_LABEL_BYTES} bytes for each");
        return Err(Error::refused("the labels are too many or too long").with_help(help));
    }
    let parse = |label: &String| match label.split_once('=') {
        Some((key, _)) if is_secret_key(key) => Ok((key.trim().to_owned(), MASK.to_owned())),
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), mask_text(value).into_owned()))
        }
        _ => Err(Error::refused(format!("{} is not a label", quote(label)))
            .with_help("write `KEY=VALUE`, as in `--label env=staging`")),
    };
    given.iter().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_malformed_labels_refused() {
        let labels = parse_labels(&[" env =a=b".into(), "token=hush".into()]).unwrap();
        assert_eq!(labels, Labels::from([("env".into(), "a=b".into()), ("token".into(), MASK.into())]));
        for given in [vec!["env".to_owned()], vec!["=x".to_owned()], vec!["a=b".to_owned(); MAX_LABELS + 1]] {
            assert!(parse_labels(&given).unwrap_err().is_refusal());
        }
    }
}
