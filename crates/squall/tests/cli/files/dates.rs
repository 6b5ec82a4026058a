//! `@{DATE:+FORMAT}`, compared with GNU `date` at the same moment.

use crate::support::Sandbox;

#[test]
fn every_field_with_every_flag_and_width_is_what_date_gives() {
    let letters = "aAbBcCdDeFgGhHIjklmMNpPqrRsStTuUVwWxXyYzZ".chars().map(String::from);
    let letters: Vec<String> = letters.chain([":z", "::z", ":::z"].map(String::from)).collect();
    let modifiers = ["", "-", "_", "0", "^", "#", "+", "1", "3", "12", "_12", "-12", "012", "+12"];
    let mut formats: Vec<String> = modifiers
        .iter()
        .flat_map(|how| letters.iter().map(move |letter| format!("%{how}{letter}")))
        .collect();
    formats.extend(["%T.%3N", "%%N", "%Ey%Od", "%i", "%:d", "é%é", "100%"].map(String::from));
    let fields: String = formats.iter().map(|format| format!("|@{{DATE:+{format}}}")).collect();
    let content = format!("@{{DATE:+%s.%N}}{fields}");
    for zone in ["UTC0", "NPT-5:45", "HST10"] {
        let here = Sandbox::new().with_env("TZ", zone).with_env("LC_ALL", "C");
        let id = here.create(&["file", "append", "--filepath", "log", "--content", &content]);
        let line = here.read("log");
        here.squall(&["destroy", &id]).exits(0);
        let (moment, ours) = line.split_once('|').unwrap();
        let mut date = here.command("date");
        date.args([format!("--date=@{moment}"), format!("+{}", formats.join("|"))]);
        let theirs = here.start_command(&mut date).finish().exits(0).stdout;
        let both = formats.iter().zip(ours.split('|').zip(theirs.split('|')));
        let different: Vec<_> = both.filter(|(_, (ours, theirs))| ours != theirs).collect();
        assert!(different.is_empty(), "in {zone}, as (format, (ours, date's)): {different:?}");
        assert_eq!(ours, theirs);
    }
}
