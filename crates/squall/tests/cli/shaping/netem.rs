//! The kinds that need netem, on a stock kernel in an emulated machine.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{BINARY, number, repository};

struct Seen(HashMap<String, Value>);

impl Seen {
    /// Looks up a value in the output. `path` is a line's name and then JSON keys, separated by spaces.
    #[track_caller]
    fn get(&self, path: &str) -> &Value {
        let mut keys = path.split(' ');
        let line = &self.0[keys.next().unwrap()];
        keys.fold(line, |value, key| &value[key])
    }

    #[track_caller]
    fn number(&self, path: &str) -> f64 {
        number(self.get(path))
    }

    #[track_caller]
    fn within(&self, path: &str, range: Range<f64>) {
        assert!(range.contains(&self.number(path)), "{path} is {}, outside {range:?}", self.get(path));
    }
}

#[test]
#[ignore = "needs root, and downloads QEMU and a kernel"]
fn each_netem_kind_does_what_it_reports_and_leaves_nothing() {
    let lab = repository().join("tests/lab");
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lab");
    let arguments = [cache, lab.join("netem.sh"), BINARY.into(), "/bin/ping".into()];
    let guest = Command::new(lab.join("vm-run")).env("VM_TIMEOUT", "1200").args(arguments).output().unwrap();
    let stdout = String::from_utf8_lossy(&guest.stdout);
    println!("{stdout}{}", String::from_utf8_lossy(&guest.stderr));
    assert!(guest.status.success());
    let lines = stdout.lines().filter_map(|line| line.split_once(' '));
    let seen = Seen(
        lines.filter_map(|(name, json)| Some((name.to_owned(), serde_json::from_str(json).ok()?))).collect(),
    );

    delays(&seen);
    shares(&seen);
    for name in ["ended", "killed-delay", "killed-duplicate", "killed-corrupt", "killed-reorder"] {
        assert_eq!(seen.get(name), true, "{name}");
    }
    seen.within("after least", 0.001..100.0);
}

fn delays(seen: &Seen) {
    for (way, round_trip) in [("out", 200.0), ("in", 200.0), ("both", 400.0)] {
        for family in ["v4", "v6"] {
            seen.within(&format!("delay-{way}-{family} least"), round_trip..round_trip + 150.0);
        }
        seen.within(&format!("delay-{way}-other least"), 0.001..200.0);
        seen.within(&format!("delay-{way} effect measured"), 150.0..280.0);
        assert_eq!(seen.number(&format!("delay-{way} effect touched")), round_trip / 10.0);
    }
    seen.within("jitter-ping least", 100.0..150.0);
    seen.within("jitter-ping mean", 165.0..270.0);
    seen.within("jitter effect measured", 165.0..270.0);
    assert_eq!(seen.number("correlated-qdiscs"), 1.0);
    seen.within("port-22", 0.0..1500.0);
    seen.within("port-81", 0.0..1500.0);
    seen.within("port-80", 1950.0..f64::MAX);
    assert_eq!([seen.number("busy-answered"), seen.number("busy effect touched")], [1500.0; 2]);
    assert_eq!(seen.get("transfer effect landed"), true);
    assert!(!seen.get("transfer effect detail").to_string().contains("dropped"));
    seen.within("stacked-ping answered", 25.0..75.0);
    seen.within("stacked-ping least", 200.0..350.0);
}

fn shares(seen: &Seen) {
    for way in ["out", "in"] {
        let touched = |kind| seen.number(&format!("{kind}-{way} effect touched"));
        for kind in ["duplicate", "corrupt", "reorder"] {
            seen.within(&format!("{kind}-{way} effect measured"), 14.0..46.0);
        }
        // ping leaves at the last answer, before its copy.
        seen.within(
            &format!("duplicate-{way}-ping twice"),
            touched("duplicate") - 1.0..touched("duplicate") + 0.5,
        );
        // A bit that is flipped in the link's header may do no harm.
        let lost = 200.0 - seen.number(&format!("corrupt-{way}-ping answered"));
        assert!((touched("corrupt") / 2.0..=touched("corrupt")).contains(&lost), "{way}: lost {lost}");
        seen.within(&format!("reorder-{way}-ping late"), 10.0..200.0);
    }
    seen.within("gap effect measured", 23.0..27.0);
    seen.within("gap-ping late", 1.0..100.0);
    seen.within("corrupt-tcp-resent", 1.0..f64::MAX);
    assert_eq!((seen.number("sparse-ping late"), seen.get("sparse effect landed")), (0.0, &false.into()));
}
