//! The targets of ChaosBlade that Squall refuses on purpose, each with its reason.

use squall_core::words::quote;

use super::{Code, Refusal};

/// The targets that ChaosBlade reaches through its agent in a JVM.
const IN_A_JVM: [&str; 3] = ["dubbo", "jvm", "servlet"];

/// The refusal of the command `what`, if its target is one of these.
pub(super) fn by_target(target: &str, what: &str) -> Option<Refusal> {
    let why = match target {
        "time" => {
            "it sets the clock of the whole machine, which every program and Squall's own deadlines rely on, and no \
             undo could mend what was stamped or expired meanwhile; set the clock of one program with libfaketime"
        }
        "strace" | "kernel" => {
            "it rewrites system calls through a tracer, and a tracer that is killed in the middle of a call can leave \
             the process with a wrong result that no undo could mend; use a disk, file or network fault"
        }
        "cplus" => {
            "it rewrites a running program through a debugger, and a debugger that is killed leaves breakpoints that \
             crash the program; use a proxy fault, a failpoint or a plugin"
        }
        _ if IN_A_JVM.contains(&target) => {
            "it loads an agent that rewrites the classes of a running JVM, and Squall could neither take that out \
             again nor undo its faults after a crash; use a proxy fault, a failpoint or a plugin"
        }
        _ => return None,
    };
    Some(Refusal { code: Code::Unsupported, message: format!("{} is refused as unsafe: {why}", quote(what)) })
}
