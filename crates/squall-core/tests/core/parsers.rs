//! Units, and the promise that no text makes a parser panic.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use squall_core::condition::ShortForm;
use squall_core::diagnostic::Source;
use squall_core::fault::Registry;
use squall_core::scenario::{Dialect, Reader};
use squall_core::secrets::{Redactor, public_url};
use squall_core::units::{ByteRate, Dur, Percent, Size, format_duration};

#[test]
fn durations_follow_gos_syntax() {
    for (text, micros) in [
        ("1m30s", 90_000_000),
        (".5s", 500_000),
        ("1.5h", 5_400_000_000),
        ("0", 0),
        ("5 s", 5_000_000),
        ("7µs", 7),
    ] {
        assert_eq!(text.parse(), Ok(Dur(Duration::from_micros(micros))), "{text}");
    }
    for text in ["", "5", "s", "-1s", "1d", "1e3s", "5S", "1m30", "1..2s", "infs", "99999999999999999999h"] {
        assert!(text.parse::<Dur>().is_err(), "{text}");
    }
}

#[test]
fn sizes_are_1024_based_and_need_a_unit() {
    assert_eq!(["1MB", "1mib", "1024 KB"].map(str::parse), [const { Ok(Size(1 << 20)) }; 3]);
    assert_eq!("1.5GiB/s".parse(), Ok(ByteRate(3 << 29)));
    assert!(["64", "MB", "-1MB", "1M", "99999999999TB"].iter().all(|text| text.parse::<Size>().is_err()));
    assert!(["1MB", "0B/s"].iter().all(|text| text.parse::<ByteRate>().is_err()));
}

#[test]
fn percentages_are_range_checked() {
    assert_eq!(["5", "5%", "5.0 %"].map(str::parse), [const { Ok(Percent(5.0)) }; 3]);
    assert!(["101", "-1", "NaN", "%", "5%%"].iter().all(|text| text.parse::<Percent>().is_err()));
}

#[test]
fn a_probes_name_may_hold_dots_and_operators() {
    let form = ShortForm::split("<a.b>.p95<=+3ms").unwrap();
    assert_eq!(form, ShortForm { probe: Some("<a.b>"), metric: "p95", operator: "<=", value: "+3ms" });
}

#[test]
fn secrets_are_replaced_once_and_the_longest_first() {
    let mut redactor = Redactor::default();
    redactor.hide("abcd", "${env:SHORT}");
    redactor.hide("abcdef", "${env:LONG}");
    redactor.hide("LONG", "***");
    assert_eq!(redactor.redact("abcdef é abcd"), "${env:LONG} é ${env:SHORT}");
    assert_eq!(public_url("https://u:p@ss@host:1/a@b?q=1#f"), "https://host:1/a@b");
}

const SCENARIO: &str = "metadata: {name: é}\nbaseline: 1s\nfaults: [{name: a, kind: b, duration: 1s}]\nprobes:\n- &p {url: 'http://u:p@h/?a=b', \
    headers: {token: x}, expect: {json: {path: $.a}}}\n- {<<: *p, name: \"${env:X}\"}\nhypotheses: [p95 < 3x]\nabort: [{metric: rps}]\n";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_written_duration_parses_to_nearly_the_same(nanos in 0..400_000_000_000_000u64, shift in 0..48u32) {
        let duration = Duration::from_nanos(nanos >> shift);
        let parsed = format_duration(duration).parse::<Dur>().unwrap().0;
        prop_assert!(parsed.abs_diff(duration) <= duration / 100);
    }

    #[test]
    fn a_damaged_file_gives_diagnostics_that_can_be_shown(edits in prop::collection::vec((0..200usize, "[\\[\\]{}:,&*!|>'\"#\n\r\t é.-]{0,3}"), 1..4)) {
        let mut letters: Vec<String> = SCENARIO.chars().map(String::from).collect();
        for (place, text) in edits {
            letters[place] = text;
        }
        let source = Source { name: "f".into(), text: letters.concat() };
        let reader = Reader { registry: &Registry::default(), env: &|_| None, overrides: &[], typed: &Default::default(), dialect: |_, _, _| Some(Dialect::default()) };
        let reading = reader.read(&source);
        prop_assert!(reading.scenarios.is_empty() && !reading.diagnostics.is_empty());
        for diagnostic in reading.diagnostics {
            prop_assert!(!diagnostic.render(&source).is_empty());
        }
    }
}
