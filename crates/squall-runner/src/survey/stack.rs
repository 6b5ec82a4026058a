//! Watches a Compose project or some pods, which are already running, and maps the calls between them.

use squall_core::diagnostic::Origin;
use squall_core::exit::Exit;
use squall_core::map::Unseen;
use squall_core::policy::Grants;
use squall_core::scenario::Caller;
use squall_core::words::{quote, shell_word};
use squall_core::{Error, ErrorKind};
use squall_engine::{CleanRun, Nature};
use squall_redirect::{Callers, Stack};
use tokio::time::sleep;

use super::{Survey, SurveyOptions, read, withheld};
use crate::admission::{check_redirects, plan_redirects};
use crate::failure::{Failure, Result};
use crate::files::Loaded;
use crate::invocation::Invocation;
use crate::notice::Notice;
use crate::stage::{Stage, unless_stopped};

pub(super) async fn watch(invocation: &Invocation, options: &SurveyOptions, stack: &Stack) -> Result<Survey> {
    let mut withheld = withheld(invocation);
    withheld.learn(&[], &options.urls);
    let urls: Vec<String> = options.urls.iter().map(|url| withheld.in_url(url)).collect();
    let unset_secrets = withheld.made_up.keys().cloned().collect();
    let invocation = invocation.with_variables(withheld.made_up);
    let Callers { name, all } = stack.callers(&options.grants).await?;
    let mut loaded = read(&invocation, &name, None, &urls)?;
    let (callers, unwatched) = admissible(all, &name, &mut loaded, &options.grants).await?;
    loaded.scenario.needs.extend(
        callers
            .iter()
            .flat_map(|caller| &caller.place.pods)
            .flat_map(|pods| pods.needs())
            .map(|need| (need, Origin::Unknown)),
    );
    loaded.scenario.environment.callers = callers.clone();
    invocation.notify(Notice::Note(
        "the connections that are open already are reset, so that they are made again where Squall sees them",
    ));

    let stage = Stage::open(&invocation, &loaded, &options.grants, 0, None).await?;
    let watching = async {
        stage.environment.mark_stack_activity().await;
        let Some(duration) = options.duration else {
            return stage.environment.probe_pages().await.map(Nature::Serves);
        };
        sleep(duration).await;
        Ok(Nature::KeepsRunning)
    };
    let (nature, interruption) = match unless_stopped(&stage.session, watching).await {
        Ok(Ok(nature)) => (nature, None),
        Ok(Err(error)) => return Err(stage.give_up(Failure::error(error)).await),
        Err(interruption) => (Nature::KeepsRunning, Some(interruption)),
    };
    let map = stage.environment.map().await;
    let exit = stage.tear_down(interruption.as_ref().map(Failure::to_string)).await;
    let (Some(mut map), Exit::Success) = (map, exit) else {
        return Err(Failure::new(Exit::LeftBehind, "the watch could not be ended"));
    };
    map.complete &= unwatched.is_empty();
    map.unseen.extend(unwatched);
    Ok(Survey {
        name,
        map,
        clean: CleanRun { nature, output: None },
        logs: Vec::new(),
        interruption,
        unset_secrets,
        invocation,
        discovery: None,
        callers,
        script: None,
        urls,
    })
}

/// The callers that Squall may and can move into, and a gap in the map for each of the others.
async fn admissible(
    all: Vec<Caller>,
    name: &str,
    loaded: &mut Loaded,
    grants: &Grants,
) -> Result<(Vec<Caller>, Vec<Unseen>)> {
    let (mut callers, mut obstacles) = (Vec::new(), Vec::<(Caller, Error)>::new());
    for caller in all {
        loaded.scenario.environment.callers = vec![caller.clone()];
        match plan_redirects(loaded, grants)
            .await
            .and_then(|planned| check_redirects(&planned, loaded, grants))
        {
            Ok(()) => callers.push(caller),
            Err(error) => obstacles.push((caller, error)),
        }
    }
    if callers.is_empty()
        && let Some((caller, error)) = obstacles.first().cloned()
    {
        let needs_a_grant =
            caller.place.is_in_docker() && grants.containers.is_empty() && error.kind == ErrorKind::Refused;
        return Err(match needs_a_grant {
            true => Failure::refused(format!("not allowed to touch the containers of {}", quote(name)))
                .help(format!("to allow it, pass `--allow-container {}`", shell_word(&format!("{name}*")))),
            false => error.into(),
        });
    }
    let gap = |(caller, error): (Caller, Error)| Unseen {
        kind: "process".to_owned(),
        detail: format!("the calls of {} were not watched: {}", quote(&caller.name), error.headline()),
    };
    Ok((callers, obstacles.into_iter().map(gap).collect()))
}
