//! Small pieces of wording that messages share.

const LONGEST_QUOTE: usize = 80;

/// A user's text in backticks, on one line and of bounded length.
pub fn quote(text: &str) -> String {
    let mut shown = printable(&text.chars().take(LONGEST_QUOTE).collect::<String>());
    if text.chars().nth(LONGEST_QUOTE).is_some() {
        shown.push('…');
    }
    format!("`{shown}`")
}

/// Escapes control characters, which could otherwise rewrite a terminal's screen.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A number with its noun in the singular or plural: `1 request`, `2 requests`.
pub fn count(number: u64, noun: &str) -> String {
    if number == 1 { format!("1 {noun}") } else { format!("{number} {noun}s") }
}

/// Lists names as alternatives: "`a`, `b` or `c`".
pub fn alternatives<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<String> = names.into_iter().map(quote).collect();
    match names.pop() {
        Some(last) if names.is_empty() => last,
        Some(last) => format!("{} or {last}", names.join(", ")),
        None => String::new(),
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > LONGEST_QUOTE {
        return None;
    }
    let word = word.to_lowercase();
    let allowed = if word.len() <= 4 { 1 } else { 2 };
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The known key that `key` was probably meant to be. It may differ by a typo, in case or separators, by a plural, or
/// by being a shorter or longer form.
pub fn near_miss<'a>(key: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> Option<&'a str> {
    // People add these on purpose, and they happen to be close to `command` and `faults`.
    if key.starts_with("x-") || ["comment", "comments", "defaults"].contains(&key) {
        return None;
    }
    let letters = |key: &str| key.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let singular = |key: &str| match key.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => key.strip_suffix('s').unwrap_or(key).to_owned(),
    };
    let plain = letters(key);
    let stem = singular(&letters(key));
    let find =
        |fits: &dyn Fn(&str) -> bool| known.clone().into_iter().find(|key| fits(&singular(&letters(key))));
    find(&|known| known == stem).or_else(|| nearest(&plain, known.clone())).or_else(|| {
        find(&|known| {
            (known.len() > 4 && stem.starts_with(known)) || (stem.len() > 3 && known.starts_with(&stem))
        })
    })
}

/// A spelling suggestion, or else the list of what would have been right.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str> + Clone) -> String {
    match nearest(word, candidates.clone()) {
        Some(candidate) => format!("did you mean {}?", quote(candidate)),
        None => format!("expected {}", alternatives(candidates)),
    }
}

/// A number with at most two decimals and no trailing zeros.
pub fn number(value: f64) -> String {
    format!("{value:.2}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Quotes text, if necessary, so that a POSIX shell reads it as one word.
pub fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=./:,%@+".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A parameter as a flag: `sigkillAfter` is `sigkill-after`, and `match.path` is `match-path`.
pub fn flag_name(param: &str) -> String {
    let spell = |c: char| c.is_ascii_uppercase().then_some('-').into_iter().chain([c.to_ascii_lowercase()]);
    param.replace('.', "-").chars().flat_map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::near_miss;

    #[test]
    fn a_near_miss_is_another_spelling_of_a_key_and_not_another_word() {
        let known = ["hypotheses", "faults", "queries", "allowNoData", "guard", "command", "name", "timeout"];
        for (key, meant) in [
            ("hypothesis", "hypotheses"),
            ("hypo", "hypotheses"),
            ("ALLOW_NO_DATA", "allowNoData"),
            ("query", "queries"),
            ("gaurd", "guard"),
            ("guardedPods", "guard"),
            ("timeout_ms", "timeout"),
        ] {
            assert_eq!(near_miss(key, known), Some(meant));
        }
        for key in ["owner", "description", "namespace", "comment", "defaults", "x-faults", ""] {
            assert_eq!(near_miss(key, known), None, "{key}");
        }
    }
}
