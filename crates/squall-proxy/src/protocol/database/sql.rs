//! Splits SQL into statements, hides their values, and tells reads from writes.
//!
//! This is only a lexer. It takes text of any quality, including one that breaks off.

use super::Dialect;
use super::statement::{Role, Statement};

// Each of these lists is words with spaces between them.
const CHANGES_ROWS: &str = "INSERT UPDATE DELETE MERGE";
/// What `CALL` and `DO` run cannot be seen, and may write.
const OTHER_WRITES: &str =
    "REPLACE TRUNCATE CREATE DROP ALTER RENAME GRANT REVOKE COMMENT REFRESH REINDEX LOAD CALL DO";
const CONTROLS: &str =
    "BEGIN START SET RESET SHOW USE SAVEPOINT RELEASE PREPARE DEALLOCATE DISCARD LISTEN UNLISTEN CLOSE";
const OTHER_VERBS: &str = "SELECT WITH VALUES TABLE EXPLAIN DESC DESCRIBE DECLARE FETCH MOVE EXECUTE COPY LOCK UNLOCK \
    NOTIFY ANALYZE VACUUM OPTIMIZE CHECKPOINT FLUSH KILL XA DO";

#[derive(Clone, Copy, PartialEq)]
enum Token {
    /// White space or a comment.
    Space,
    Word,
    QuotedName,
    Value,
    /// A string whose end depends on whether the session takes a backslash for an escape.
    UnsureValue,
    Sign,
}

fn is_one_of(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// The statements in `sql`, each with the offset at which it begins. Without `may_be_several` there is at most one.
pub(super) fn statements(sql: &[u8], dialect: Dialect, mut may_be_several: bool) -> Vec<(usize, Statement)> {
    let mut found = Vec::new();
    let mut draft = Draft::default();
    let mut at = 0;
    while at < sql.len() {
        let (token, length) = next_token(&sql[at..], dialect);
        let text = &sql[at..at + length];
        if text == b";" && may_be_several && draft.depth == 0 {
            found.extend(std::mem::take(&mut draft).finish(dialect));
        } else {
            draft.push(token, text, at);
            // The body of a routine has semicolons of its own.
            let has_body =
                |word: &String| word == "ATOMIC" || (dialect == Dialect::Mysql && word == "CREATE");
            may_be_several &= !(token == Token::Word && draft.words.last().is_some_and(has_body));
        }
        at += length;
    }
    found.extend(draft.finish(dialect));
    found
}

/// The first token of `sql`, which is not empty, and its length.
fn next_token(sql: &[u8], dialect: Dialect) -> (Token, usize) {
    let is_mysql = dialect == Dialect::Mysql;
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..);
    let run = |from: usize, belongs: &dyn Fn(&u8) -> bool| {
        from + sql[from..].iter().take_while(|byte| belongs(byte)).count()
    };
    let line = || (Token::Space, run(0, &|byte| *byte != b'\n'));
    match sql {
        [b'-', b'-', next, ..] if is_mysql && !next.is_ascii_whitespace() => (Token::Sign, 1),
        [b'-', b'-', ..] => line(),
        [b'-', b'>', ..] => (Token::Sign, 2),
        [b'#', ..] if is_mysql => line(),
        [b'/', b'*', ..] => (Token::Space, comment_length(sql, !is_mysql)),
        [b'\'', ..] => quoted(sql, is_mysql),
        [b'"', ..] if is_mysql => quoted(sql, true),
        [b'e' | b'E', b'\'', ..] if !is_mysql => (Token::Value, 1 + quoted(&sql[1..], true).1),
        [b'"' | b'`', ..] => (Token::QuotedName, quoted(sql, false).1),
        [b'$', b'0'..=b'9', ..] => (Token::Value, run(1, &u8::is_ascii_digit)),
        [b'$', ..] if !is_mysql => match run(1, &|byte| *byte != b'$' && is_in_word(byte)) {
            tag_end if sql.get(tag_end) == Some(&b'$') => {
                (Token::Value, dollar_quoted_length(sql, tag_end + 1))
            }
            _ => (Token::Sign, 1),
        },
        [b'0'..=b'9', ..] => (Token::Value, run(1, &|byte| *byte == b'.' || is_in_word(byte))),
        [first, ..] if is_in_word(first) => (Token::Word, run(1, &is_in_word)),
        [first, ..] if first.is_ascii_whitespace() || *first == 0 => (Token::Space, 1),
        _ => (Token::Sign, 1),
    }
}

fn quoted(sql: &[u8], has_escapes: bool) -> (Token, usize) {
    let quote = sql[0];
    let mut token = Token::Value;
    let mut at = 1;
    while let Some(&byte) = sql.get(at) {
        let is_before_quote = sql.get(at + 1) == Some(&quote);
        if byte == b'\\' && is_before_quote {
            token = Token::UnsureValue;
        }
        if byte == quote && !is_before_quote {
            return (token, at + 1);
        }
        at += if byte == quote || (byte == b'\\' && has_escapes) { 2 } else { 1 };
    }
    (token, sql.len())
}

fn dollar_quoted_length(sql: &[u8], tag_length: usize) -> usize {
    let (tag, body) = sql.split_at(tag_length);
    let end = (0..body.len()).find(|at| body[*at] == b'$' && body[*at..].starts_with(tag));
    end.map_or(sql.len(), |end| end + 2 * tag_length)
}

fn comment_length(sql: &[u8], can_nest: bool) -> usize {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 && at < sql.len() {
        match sql[at..] {
            [b'*', b'/', ..] => (depth, at) = (depth - 1, at + 2),
            [b'/', b'*', ..] if can_nest => (depth, at) = (depth + 1, at + 2),
            _ => at += 1,
        }
    }
    at
}

/// A statement while it is being read.
#[derive(Default)]
struct Draft {
    start: Option<usize>,
    text: Vec<u8>,
    masked: Vec<u8>,
    /// What follows may be inside a value, so the masked text ends here.
    is_unsure: bool,
    /// Its bare words, in capitals.
    words: Vec<String>,
    depth: usize,
    /// Set while the text so far ends among the assignments of an `UPDATE`.
    assignment: Option<Assignment>,
    /// Whether an assignment adds to, subtracts from or appends to its own column.
    has_arithmetic: bool,
}

/// How many columns of one `(a, b) = (…)` are followed.
const MOST_COLUMNS: usize = 32;

/// One `column = expression` while it is being read.
#[derive(Default)]
struct Assignment {
    /// The names before its `=`.
    columns: Vec<Vec<u8>>,
    /// The depth of its `=`, once that has come.
    depth: Option<usize>,
    reads_column: bool,
    has_operator: bool,
    /// A `-` here would subtract, and not be a number's sign.
    ends_in_operand: bool,
}

impl Assignment {
    /// Takes the next token, and says whether the expression is now known to compute from the column's old value.
    fn push(&mut self, token: Token, text: &[u8], depth: usize) -> bool {
        let name = || text.iter().filter(|byte| !b"\"`".contains(byte)).map(u8::to_ascii_lowercase).collect();
        match (token, text, self.depth) {
            (Token::Space, ..) => return false,
            (Token::Sign, b".", None) => _ = self.columns.pop(),
            (Token::Word | Token::QuotedName, _, None) if self.columns.len() < MOST_COLUMNS => {
                self.columns.push(name())
            }
            (Token::Word | Token::QuotedName, _, Some(_)) => {
                self.reads_column |= self.columns.contains(&name())
            }
            (Token::Sign, b"=", None) => self.depth = Some(depth),
            (Token::Sign, b"+" | b"-" | b"|", Some(_)) => self.has_operator |= self.ends_in_operand,
            (Token::Sign, b",", Some(own)) if depth <= own => *self = Self::default(),
            _ => {}
        }
        self.ends_in_operand = token != Token::Sign || matches!(text, b")" | b"?");
        self.reads_column && self.has_operator
    }
}

impl Draft {
    fn push(&mut self, token: Token, text: &[u8], at: usize) {
        if token == Token::Space && matches!(self.text.last(), None | Some(b' ')) {
            return;
        }
        self.start.get_or_insert(at);
        let text = if token == Token::Space { b" " } else { text };
        self.text.extend(text);
        if !self.is_unsure {
            self.masked.extend(if matches!(token, Token::Value | Token::UnsureValue) { b"?" } else { text });
        }
        match (token, text) {
            (Token::UnsureValue, _) => self.is_unsure = true,
            (Token::Word, _) => self.words.push(String::from_utf8_lossy(text).to_ascii_uppercase()),
            (Token::Sign, b"(") => self.depth += 1,
            (Token::Sign, b")") => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        match self.words.last().filter(|_| token == Token::Word).map(String::as_str) {
            Some("UPDATE" | "SET") => self.assignment = Some(Assignment::default()),
            Some("FROM") if self.words.iter().nth_back(1).is_some_and(|word| word == "DISTINCT") => {}
            Some("FROM" | "WHERE" | "RETURNING") if self.depth == 0 => self.assignment = None,
            _ => {}
        }
        if let Some(assignment) = &mut self.assignment {
            self.has_arithmetic |= assignment.push(token, text, self.depth);
        }
    }

    fn has(&self, phrase: &[&str]) -> bool {
        self.words.windows(phrase.len()).any(|words| words == phrase)
    }

    /// Its role, and what an error message calls it.
    fn classify(&self, verb: &str, dialect: Dialect) -> (Role, String) {
        let second = self.words.get(1).map_or("", String::as_str);
        let inner_change = || self.words.iter().find(|word| is_one_of(CHANGES_ROWS, word));
        let write = |command: &str| (Role::Write, command.to_owned());
        match verb {
            "COMMIT" | "ROLLBACK" if second == "PREPARED" => write(verb),
            "COMMIT" => (Role::Commit, verb.to_owned()),
            "ROLLBACK" => (Role::Rollback, verb.to_owned()),
            "CREATE" | "DROP" | "ALTER" => write(&format!("{verb} {second}")),
            "TRUNCATE" => write("TRUNCATE TABLE"),
            "COPY" if self.has(&["FROM"]) && !self.has(&["TO"]) => write("COPY FROM"),
            "DO" if dialect == Dialect::Mysql => (Role::Read, verb.to_owned()),
            _ if is_one_of(CHANGES_ROWS, verb) || is_one_of(OTHER_WRITES, verb) => write(verb),
            _ if is_one_of(CONTROLS, verb) => (Role::Control, verb.to_owned()),
            "SELECT" | "WITH" if self.has(&["FOR", "UPDATE"]) || self.has(&["KEY", "UPDATE"]) => {
                write("SELECT FOR UPDATE")
            }
            "SELECT" if self.has(&["NEXTVAL"]) => write("nextval()"),
            "SELECT" if self.has(&["SETVAL"]) => write("setval()"),
            "SELECT" if dialect == Dialect::Postgres && self.has(&["INTO"]) => write("SELECT INTO"),
            "WITH" | "EXPLAIN"
                if (verb == "WITH" || self.has(&["ANALYZE"]))
                    && let Some(change) = inner_change() =>
            {
                write(change)
            }
            _ => (Role::Read, verb.to_owned()),
        }
    }

    fn finish(self, dialect: Dialect) -> Option<(usize, Statement)> {
        let verb = match self.words.first()?.as_str() {
            "END" => "COMMIT",
            "ABORT" => "ROLLBACK",
            verb => verb,
        };
        let (role, command) = self.classify(verb, dialect);
        let is_guarded = [&["ON", "CONFLICT"][..], &["ON", "DUPLICATE"], &["IGNORE"], &["NOT", "EXISTS"]]
            .iter()
            .any(|phrase| self.has(phrase));
        let doubles = match command.as_str() {
            "INSERT" => !is_guarded || self.has_arithmetic,
            "UPDATE" => self.has_arithmetic,
            _ => false,
        };
        let tidy = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches([' ', ';']).to_owned();
        let mut masked = tidy(&self.masked) + if self.is_unsure { "…" } else { "" };
        // The value of a setting may be a bare word.
        if verb == "SET" {
            masked = masked.split([' ', '=']).take(2).collect::<Vec<_>>().join(" ");
        }
        // Text that is no SQL may be anything.
        if role == Role::Read && !is_one_of(OTHER_VERBS, verb) {
            masked = "?".to_owned();
        }
        let (text, verb) = (tidy(&self.text), verb.to_owned());
        Some((
            self.start?,
            Statement {
                dialect,
                text,
                masked,
                verb,
                command,
                role,
                doubles,
                takes_memory: false,
                can_fail: true,
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use Dialect::{Mysql, Postgres};

    use super::*;

    fn shapes(sql: &str, dialect: Dialect) -> Vec<String> {
        statements(sql.as_bytes(), dialect, true).iter().map(|(_, statement)| statement.shape()).collect()
    }

    #[test]
    fn a_shape_holds_no_value_and_no_comment() {
        for (dialect, sql, shape) in [
            (
                Postgres,
                "/* a /* hush */ */ select *\n from t where a = 'hu''sh;' -- hush",
                "select * from t where a = ?",
            ),
            (
                Postgres,
                r#"INSERT INTO "T" VALUES ($1, -2.5e3), (E'hu\'sh', $x$hu;$$sh$x$);"#,
                r#"INSERT INTO "T" VALUES (?)"#,
            ),
            (Postgres, r"select 'a\', 'hush'", "select ?…"),
            (Postgres, "SET app.token TO hush", "SET app.token"),
            (Postgres, "hush is no statement", "?"),
            (Postgres, "select 'hush", "select ?"),
            (Mysql, r#"update `t` set a = "hush", b = 0xAB # hush"#, "update `t` set a = ?, b = ?"),
            (Mysql, r"select 'a\', 'hush'", "select ?…"),
        ] {
            assert_eq!(shapes(sql, dialect), [shape]);
        }
    }

    #[test]
    fn a_query_splits_at_semicolons_outside_bodies() {
        let found = statements(b"BEGIN; ; delete from t;end", Postgres, true);
        let found: Vec<_> = found.iter().map(|(at, statement)| (*at, statement.verb.as_str())).collect();
        assert_eq!(found, [(0, "BEGIN"), (9, "DELETE"), (23, "COMMIT")]);
        assert_eq!(shapes("create function f() begin atomic select 1; end", Postgres).len(), 1);
        assert_eq!(shapes("create procedure p() begin select 1; end", Mysql).len(), 1);
    }

    #[test]
    fn writes_are_told_from_reads_and_safe_ones_from_those_that_double() {
        for (sql, role, doubles) in [
            ("insert into t values (1)", Role::Write, true),
            ("insert into t values (1) on conflict do nothing", Role::Write, false),
            ("update t set n = n + 1", Role::Write, true),
            ("insert into t values (1) on conflict (id) do update set n = t.n + 1", Role::Write, true),
            ("update t set n = -1, a = b->>'c' where at > since - $1", Role::Write, false),
            ("update t set a = 0, n = coalesce(n, 0) + 1", Role::Write, true),
            ("update t set \"n\" = $1 + t.N where id = $2", Role::Write, true),
            ("update t set n = n, until = now() + $1, a = b + 1", Role::Write, false),
            ("update t set (n, a) = (n + 1, 0)", Role::Write, true),
            ("update t set t.n = t.a + 1, b = coalesce(b, -1)", Role::Write, false),
            ("update t set n = v.n from (values (1, 2 - 5)) v(id, n)", Role::Write, false),
            ("update t set note = 'a + b'", Role::Write, false),
            ("with gone as (delete from t returning *) select * from gone", Role::Write, false),
            ("select * from t for update", Role::Write, false),
            ("copy t from stdin", Role::Write, false),
            ("copy (select * from t) to stdout", Role::Read, false),
            ("(select 'insert', updated from t)", Role::Read, false),
            ("explain insert into t values (1)", Role::Read, false),
            ("start transaction", Role::Control, false),
            ("commit work", Role::Commit, false),
        ] {
            let (_, statement) = statements(sql.as_bytes(), Postgres, true).remove(0);
            assert_eq!((statement.role, statement.doubles), (role, doubles), "{sql}");
        }
    }
}
