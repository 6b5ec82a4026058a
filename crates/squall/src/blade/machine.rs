//! The facts about this machine that translating a ChaosBlade command needs.

use std::io::Read;

use squall_compat::blade::Machine;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::{self, MAX_FILE_BYTES};

pub(super) struct ThisMachine;

impl Machine for ThisMachine {
    fn has_kind(&self, name: &str) -> bool {
        crate::kinds::registry().find(name).is_ok()
    }

    fn parameters(&self, kind: &str) -> Vec<String> {
        let parameters = crate::kinds::registry().find(kind).map(crate::params::of).unwrap_or_default();
        parameters.into_iter().map(|parameter| parameter.name).collect()
    }

    fn cpus(&self) -> u32 {
        std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32)
    }

    fn current_context(&self, kubeconfig: &str) -> Option<String> {
        let mut text = String::new();
        std::fs::File::open(kubeconfig).ok()?.take(MAX_FILE_BYTES as u64).read_to_string(&mut text).ok()?;
        let documents = document::parse(&text, &mut Diagnostics::default());
        documents.first()?.get_str("current-context").map(str::to_owned)
    }
}
