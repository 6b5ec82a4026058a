//! How a ledger of writes is put in words, so that every report says the same.

use squall_core::words::count;
use squall_core::writes::{Counts, Example, Fate, LedgerResult};

use crate::wording::Tone;

pub(crate) fn tone(ledger: &LedgerResult) -> Tone {
    match ledger.counts {
        Some(counts) if counts.lost + counts.duplicated > 0 => Tone::Bad,
        _ if ledger.doubt.is_some() => Tone::Doubtful,
        _ => Tone::Good,
    }
}

/// The ledger's counts, such as `40 writes, 38 acknowledged, 39 found: 0 lost, 2 duplicated, 1 ambiguous`.
pub(crate) fn counts(ledger: &LedgerResult) -> String {
    let sent = format!("{}, {} acknowledged", count(ledger.sent, "write"), ledger.acknowledged);
    match (ledger.counts, &ledger.doubt) {
        (Some(Counts { found, lost, duplicated, ambiguous }), _) => {
            format!("{sent}, {found} found: {lost} lost, {duplicated} duplicated, {ambiguous} ambiguous")
        }
        (None, _) if ledger.sent == 0 => "not read back".to_owned(),
        (None, _) => format!("{sent}, not read back"),
    }
}

/// The story of the first example of each fate, after the fate's name.
pub(crate) fn stories(ledger: &LedgerResult) -> Vec<String> {
    let alike = ledger.examples.chunk_by(|one, other| one.fate == other.fate);
    alike.filter_map(<[Example]>::first).map(story).collect()
}

pub(crate) fn story(example: &Example) -> String {
    let fate = match example.fate {
        Fate::Lost => "Lost",
        Fate::Duplicated => "Duplicated",
        Fate::Ambiguous => "Ambiguous",
    };
    format!("{fate}: {}", example.story)
}

/// The counts as a sentence, and then the stories.
pub(crate) fn account(ledger: &LedgerResult) -> Vec<String> {
    [format!("The ledger of {}: {}.", ledger.writer, counts(ledger))]
        .into_iter()
        .chain(stories(ledger))
        .collect()
}
