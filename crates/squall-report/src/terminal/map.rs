//! Who calls whom.

use squall_core::map::{Dependency, Map, Method};
use squall_core::words::{count, printable};

use super::table::{Cell, align};
use super::{FAINT, NOTABLE, PLAIN, STRONG, paint};

const SHOWN_ROUTES: usize = 5;
const SHOWN_STATEMENTS: usize = 8;
const SHOWN_GAPS: usize = 20;

/// A row for each dependency with its routes or statements under it, and then what could not be seen, with ANSI styles.
pub fn map_text(map: &Map) -> String {
    let mut text = String::new();
    let names = ["CALLER", "DEPENDENCY", "ADDRESS", "PROTOCOL"].map(|name| Cell::new(FAINT, name));
    let figures = ["CONNECTIONS", "REQUESTS"].map(|name| Cell::figure(FAINT, name));
    let header = names.into_iter().chain(figures).collect();
    let rows: Vec<Vec<Cell>> = [header].into_iter().chain(map.dependencies.iter().map(row)).collect();
    let table = if map.dependencies.is_empty() { String::new() } else { align("", &rows) };
    for (line, dependency) in
        table.split_inclusive('\n').zip([None].into_iter().chain(map.dependencies.iter().map(Some)))
    {
        text += line;
        text.extend(
            dependency
                .into_iter()
                .flat_map(details)
                .map(|detail| format!("    {}\n", paint(FAINT, &printable(&detail)))),
        );
    }
    let mut gaps: Vec<String> =
        map.unseen.iter().take(SHOWN_GAPS).map(|unseen| unseen.detail.clone()).collect();
    gaps.extend(map.unseen.len().checked_sub(SHOWN_GAPS + 1).map(|more| format!("and {} more", more + 1)));
    if map.interception == Method::Environment {
        gaps.push("only the addresses in the command's environment were watched".to_owned());
    }
    let total = match map.dependencies.len() {
        0 => "no dependency was seen".to_owned(),
        1 => "1 dependency".to_owned(),
        many => format!("{many} dependencies"),
    };
    let gap = if text.is_empty() { "" } else { "\n" };
    text += &format!("{gap}{}", paint(STRONG, &total));
    if !map.complete {
        text += &format!(", but {}:", paint(NOTABLE, "the map may be incomplete"));
        text.extend(gaps.iter().map(|gap| format!("\n  {}", printable(gap))));
    }
    text + "\n"
}

fn row(dependency: &Dependency) -> Vec<Cell> {
    vec![
        Cell::new(PLAIN, &dependency.callers.join(", ")),
        Cell::new(STRONG, &dependency.name),
        Cell::new(PLAIN, &dependency.address),
        Cell::new(PLAIN, dependency.protocol.name()),
        Cell::figure(PLAIN, &dependency.connections.to_string()),
        Cell::figure(PLAIN, &dependency.requests.map_or("-".to_owned(), |requests| requests.to_string())),
    ]
}

fn details(dependency: &Dependency) -> impl Iterator<Item = String> {
    let routes = dependency.routes.iter().take(SHOWN_ROUTES);
    let routes = routes.map(|route| format!("{} {} ({})", route.method, route.path, route.requests));
    let statements = dependency.statements.iter().take(SHOWN_STATEMENTS);
    let routes =
        routes.chain(statements.map(|statement| format!("{} ({})", statement.shape, statement.calls)));
    let failed = Some(dependency.failed_connections).filter(|failed| *failed > 0);
    let failed = failed.map(|failed| format!("{} to connect failed", count(failed, "attempt")));
    routes.chain(failed).chain(dependency.spared.map(|why| format!("gets no fault: {}", why.reason())))
}
