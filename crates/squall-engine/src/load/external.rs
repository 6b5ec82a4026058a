//! Load that another program sends.

use squall_core::load::LoadEnd;
use squall_core::scenario::{Program, Scenario};

use super::Feed;
use crate::Setting;

pub(crate) enum External {}

impl External {
    pub(super) async fn new(_: &Program, _: &Scenario, _: &Setting) -> Result<Self, String> {
        Err("this version has only the built-in tool".to_owned())
    }

    pub(super) async fn run(self, _: Feed) -> LoadEnd {
        match self {}
    }
}
