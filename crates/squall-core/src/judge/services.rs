//! What became of the scenario's services that exited during the run.

use super::record::{Record, ServiceRecord};
use crate::event::ExitCause;
use crate::outline::Phase;
use crate::result::{ServiceResult, ServiceState};

pub(super) fn results(record: &Record) -> Vec<ServiceResult> {
    let inject = record.window(Phase::Inject).map(|inject| inject.start);
    let result = |service: &ServiceRecord| {
        let exit = service.last_exit;
        let is_before_inject = inject.is_none_or(|inject| service.exited < inject);
        let state = if service.is_running && service.late_crashes > 1 {
            ServiceState::CrashLooping
        } else if service.is_running {
            ServiceState::Running
        } else if exit.cause == ExitCause::Fault {
            ServiceState::KilledByFault
        } else if exit.cause == ExitCause::Unknown {
            ServiceState::Unexplained
        } else if exit.is_clean && is_before_inject {
            ServiceState::Finished
        } else {
            ServiceState::Dead
        };
        ServiceResult {
            name: exit.name.clone(),
            restarts: service.restarts,
            last_exit: exit.how.clone(),
            last_exit_s: service.exited.as_secs_f64(),
            state,
        }
    };
    record.services.iter().map(result).collect()
}
