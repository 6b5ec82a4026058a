//! The text behind the names of a PostgreSQL session's prepared statements and portals.

use std::rc::Rc;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::protocol::database::prepared::Prepared;
use crate::protocol::database::statement::Statement;
use crate::protocol::database::{Dialect, sql};

#[derive(Default)]
pub(super) struct Catalog {
    statements: Prepared<Box<[u8]>, Rc<[u8]>>,
    portals: Prepared<Box<[u8]>, Portal>,
}

pub(super) struct Portal {
    /// `None` if the statement has been forgotten.
    pub(super) text: Option<Rc<[u8]>>,
    /// A hash of its parameters.
    pub(super) values: u64,
    /// A portal may be executed again and again, for more of its rows.
    pub(super) has_begun: bool,
}

impl Catalog {
    pub(super) fn prepare(&mut self, name: &[u8], text: &[u8]) {
        self.statements.insert(name.into(), text.into(), name.len() + text.len());
    }

    pub(super) fn bind(&mut self, portal: &[u8], statement: &[u8], values: u64) {
        let text = self.statements.get(statement).cloned();
        let size = portal.len() + text.as_ref().map_or(0, |text| text.len());
        self.portals.insert(portal.into(), Portal { text, values, has_begun: false }, size);
    }

    pub(super) fn portal(&mut self, name: &[u8]) -> Option<&mut Portal> {
        self.portals.get(name)
    }

    pub(super) fn close(&mut self, is_statement: bool, name: &[u8]) {
        if is_statement { self.statements.remove(name) } else { self.portals.remove(name) }
    }

    /// Portals do not outlast their transaction.
    pub(super) fn close_portals(&mut self) {
        self.portals.clear();
    }

    /// Follows `PREPARE`, `DEALLOCATE` and `DISCARD ALL`, if the text begins with one of them.
    pub(super) fn follow(&mut self, text: &[u8]) {
        static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
            let prepare = r#"prepare\s+"?(\w+)"?\s*(?:\(.*?\))?\s*\bas\b(.*)"#;
            let free = r#"(?:deallocate|discard)\s+(?:prepare\s+)?"?(\w+)"#;
            Regex::new(&format!("(?is-u)^(?:{prepare}|{free})")).expect("the pattern is constant")
        });
        let text = text.trim_ascii_start();
        let may_be_one =
            matches!(text, [b'p' | b'P', b'r' | b'R', ..] | [b'd' | b'D', _, b'a' | b'A' | b's' | b'S', ..]);
        let Some(parts) = may_be_one.then(|| COMMAND.captures(text)).flatten() else { return };
        let name = parts
            .get(1)
            .or(parts.get(3))
            .map(|name| name.as_bytes().to_ascii_lowercase())
            .unwrap_or_default();
        match parts.get(2) {
            Some(body) => self.prepare(&name, body.as_bytes()),
            None if name == b"all" => self.statements.clear(),
            None => self.statements.remove(name.as_slice()),
        }
    }

    /// The statements of a query with their offsets. `EXECUTE` stands for the statement that it runs.
    pub(super) fn read(&mut self, query: &[u8]) -> Vec<(usize, Statement)> {
        let mut statements = sql::statements(query, Dialect::Postgres, true);
        for (_, statement) in statements.iter_mut().filter(|(_, statement)| statement.verb == "EXECUTE") {
            let name = statement
                .masked
                .split([' ', '('])
                .nth(1)
                .unwrap_or_default()
                .trim_matches('"')
                .to_ascii_lowercase();
            let prepared = self
                .statements
                .get(name.as_bytes())
                .map(|text| sql::statements(text, Dialect::Postgres, true));
            if let Some((_, prepared)) = prepared.and_then(|prepared| prepared.into_iter().next()) {
                // Its values are not in the prepared text, so two calls cannot be told to be the same.
                *statement = Statement { doubles: false, ..prepared };
            }
        }
        statements
    }
}
