//! What `find` and `explore` are about: a scenario file, or a command or a stack that is mapped first.

use squall_runner::Invocation;
use squall_runner::search::Subject;
use squall_runner::survey::{Survey, SurveyOptions, survey};

use crate::flags::SearchFlags;
use crate::output::{self, CommandResult};

pub(crate) enum Start {
    File(Box<Subject>),
    Mapped(Box<Survey>),
}

impl Start {
    /// Opens the file. Without one, it runs the command with no fault, and shows its map.
    pub(crate) async fn from(flags: &SearchFlags, invocation: &Invocation) -> CommandResult<Self> {
        if let Some(file) = &flags.file {
            return Subject::open(invocation, file).map(|subject| Self::File(Box::new(subject)));
        }
        let options = SurveyOptions {
            stack: flags.stack.stack(&flags.grants.grants(), !flags.urls.is_empty())?,
            urls: flags.urls.clone(),
            duration: None,
            precedes_faults: true,
            grants: flags.grants.grants(),
        };
        let mut survey = survey(invocation, &options).await?;
        if let Some(interruption) = survey.interruption.take() {
            return Err(interruption);
        }
        output::notice(&format!("\n{}", squall_report::map_text(&survey.map)));
        Ok(Self::Mapped(Box::new(survey)))
    }

    pub(crate) fn into_subject(self, flags: &SearchFlags) -> CommandResult<Subject> {
        let timeout = flags.timeout.map(|timeout| timeout.0);
        match self {
            Self::File(subject) => Ok(subject.with_timeout(timeout)),
            Self::Mapped(survey) => Subject::of_survey(*survey, timeout),
        }
    }
}
