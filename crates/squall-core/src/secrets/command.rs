//! Finds the secrets that are written into a shell command.
//!
//! A command is shown so that a person can see what will run, so only literal values are masked. Where a
//! secret cannot be told from code, it is shown.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::shell::{Command, Role, Word, commands, is_name_character, roles};
use super::{MASK, is_secret_key, telling_part};

// Each of these lists is words with spaces between them.
const SECRET_ENDINGS: &str = "password passwd pass passphrase pwd token secret key credential credentials auth \
    authorization cookie signature bearer";
/// A name that ends in one of these says where a secret is, or names a program.
const OTHER_ENDINGS: &str = "file path dir url name command cmd helper program script exec bin stdin askpass \
    bypass oldpwd";
/// A key or token is no credential if one of these words stands right beside it, as in `sort_key` and `max_tokens`.
const HARMLESS_NEIGHBOURS: &str = "sort partition foreign checking max";
const SHELLS: &str = "sh bash dash ash ksh zsh";
const INTERPRETERS: &str = "python python3 perl ruby node php awk";
/// Programs that run their arguments.
const WRAPPERS: &str = "exec env sudo doas su ssh xargs nohup timeout time nice command flock watch";
/// Python modules that run their input or their arguments.
const CODE_MODULES: &str = "code timeit pdb asyncio";
const EVALUATORS: &str = "eval source . alias trap";

/// The start of a program's name, its one-letter flag for a password, and whether a space may follow the flag.
const PASSWORD_FLAGS: [(&str, &str, bool); 10] = [
    ("mysql", "-p", false),
    ("mariadb", "-p", false),
    ("mongo", "-p", true),
    ("login", "-p", true),
    ("cqlsh", "-p", true),
    ("redis-cli", "-a", true),
    ("valkey-cli", "-a", true),
    ("sqlcmd", "-P", true),
    ("mosquitto_", "-P", true),
    ("ldap", "-w", true),
];

/// The most bytes scanned for one script. Each value takes a pass over its word, so a script of nothing but secrets
/// would otherwise take hours.
const MOST_SCANNED_BYTES: usize = 8 << 20;
/// How many words before a flag are searched for its program.
const FURTHEST_PROGRAM: usize = 200;

/// How much of a value can be masked without hiding code. Any program may hand its arguments to another shell.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    /// Up to the first space or shell operator.
    OneWord,
    /// Across quoted spaces too, since another shell would only see more arguments.
    Words,
    /// All of the quoted text, since the shell itself assigns it to a variable.
    Everything,
}

/// The command with `***` for each secret.
pub fn mask_command(script: &str) -> String {
    let mut masked = String::new();
    let mut shown_to = 0;
    for secret in secrets_in_command(script) {
        masked.extend([&script[shown_to..secret.start], MASK]);
        shown_to = secret.end;
    }
    masked + &script[shown_to..]
}

/// Whether a single value, such as a URL, a body or an argument, has a secret written into it.
pub(crate) fn holds_secret(value: &str) -> bool {
    let mut finder = Finder::new(value, false);
    finder.inside(&Word { start: 0, text: value, is_certain: false }, Reach::OneWord);
    !finder.found.is_empty() || !secrets_in_command(value).is_empty()
}

/// Whether a variable, flag, header or key of this name holds a secret itself.
pub(crate) fn names_a_secret(name: &str) -> bool {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Z]?[a-z]+|[A-Z]+").expect("the pattern is constant"));
    let parts: Vec<String> = PART.find_iter(name).map(|part| part.as_str().to_ascii_lowercase()).collect();
    let name = telling_part(name);
    let ends_with = |endings: &str| endings.split(' ').any(|ending| name.ends_with(ending));
    // `key` and `token` also begin ordinary words, such as `keyspace` and `tokenizer`, so they must end a part.
    let is_key_or_token =
        |part: &String| ["key", "token"].iter().any(|word| part.trim_end_matches('s').ends_with(word));
    let is_harmless = |part: &String| HARMLESS_NEIGHBOURS.split(' ').any(|harmless| part == harmless);
    let is_excused =
        parts.windows(2).any(|pair| pair.iter().any(is_key_or_token) && pair.iter().any(is_harmless));
    let has_key_or_token = parts.iter().any(is_key_or_token) && is_secret_key(&name);
    let has_other_word = is_secret_key(&name.replace("key", "").replace("token", ""));
    !ends_with(OTHER_ENDINGS)
        && !name.starts_with("alias.")
        && (has_other_word
            || ((ends_with(SECRET_ENDINGS) || name == "sig" || has_key_or_token) && !is_excused))
}

/// Whether the word is a flag such as `--token`, whose value is the next word.
pub(crate) fn is_secret_flag(word: &str) -> bool {
    let name = word.trim_start_matches('-').to_ascii_lowercase();
    word.starts_with('-')
        && name.chars().all(|c| is_name_character(c) || c == '-' || c == '.')
        && !["no-", "ask-", "skip-", "disable-"].iter().any(|switch| name.starts_with(switch))
        && SECRET_ENDINGS.split(' ').any(|ending| name.ends_with(ending))
        && names_a_secret(&name)
}

/// The byte ranges of the passwords in SQL such as `ALTER USER`.
pub(super) fn secrets_in_sql(text: &str) -> impl Iterator<Item = Range<usize>> {
    static IN_SQL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u:password|identified by) +'([^']+)'").expect("the pattern is constant")
    });
    IN_SQL.captures_iter(text).filter_map(|found| Some(found.get(1)?.range()))
}

/// The byte ranges of the secrets in a script, sorted, with adjacent ranges merged.
pub(super) fn secrets_in_command(script: &str) -> Vec<Range<usize>> {
    let commands = commands(script);
    // A pipe may feed a whole group, so it counts for every command that is written after it, or in a function.
    let fed_from = commands.iter().position(|command| command.follows_a_pipe).unwrap_or(usize::MAX);
    let has_function = ["()", "function "].iter().any(|sign| script.contains(sign));
    let is_piped = |place: usize| place >= fed_from || (has_function && fed_from < usize::MAX);
    let has_input = |place: usize| is_piped(place) || script.contains('<');
    let runs_data = commands
        .iter()
        .enumerate()
        .any(|(place, command)| runs_data(command, is_piped(place), has_input(place)))
        || ["`", "exec(", "eval(", "system("].iter().any(|call| script.contains(call));
    let mut finder = Finder::new(script, runs_data);
    commands.iter().for_each(|command| finder.command(command));
    finder.found.sort_by_key(|secret| secret.start);
    finder.found.dedup_by(|next, secret| {
        let touches = next.start <= secret.end;
        secret.end = if touches { secret.end.max(next.end) } else { secret.end };
        touches
    });
    finder.found
}

/// Whether the command may run the value of a variable, or the output of another command.
///
/// `has_input` is whether a pipe or a redirection in its script may feed it.
fn runs_data(command: &Command, is_piped: bool, has_input: bool) -> bool {
    let Some((program, arguments)) = command.words[command.program()..].split_first() else { return false };
    let is_shell = program.is_one_of(SHELLS);
    let takes_code = |word: &Word| {
        word.bare()
            .strip_prefix('-')
            .is_some_and(|letters| !letters.starts_with('-') && letters.contains('c'))
    };
    program.text.contains('$')
        || (is_shell && is_piped && arguments.iter().any(takes_code))
        || program.is_one_of(EVALUATORS)
        || (program.is_one_of(WRAPPERS) && (command.follows_a_pipe || arguments.iter().any(is_variable)))
        || ((is_shell || program.is_one_of(INTERPRETERS))
            && is_given_data_to_run(program, arguments, has_input))
}

fn is_variable(word: &Word) -> bool {
    word.bare().starts_with('$') && !word.bare().starts_with("${env:")
}

/// Whether a shell or an interpreter reads its program from stdin, or is given one that is computed.
///
/// The first argument that is no option is the program or its file. Later ones are only that program's input,
/// unless an option goes before them, as in `perl -e 1 -e "$CODE"`.
fn is_given_data_to_run(program: &Word, arguments: &[Word], has_input: bool) -> bool {
    let is_shell = program.is_one_of(SHELLS);
    let is_python = program.is_one_of("python python3");
    let is_computed = |word: &Word| {
        is_variable(word)
            || roles(word.text).any(|(at, c, role)| {
                c == '$'
                    && matches!(role, Role::Bare | Role::InDoubleQuotes)
                    && !word.text[at..].starts_with("${env:")
            })
    };
    let has_script_file = arguments.first().is_some_and(|first| !first.bare().starts_with('-'));
    if !has_script_file
        && arguments.windows(2).any(|pair| ["-c", "-e"].contains(&pair[0].bare()) && is_computed(&pair[1]))
    {
        return true;
    }
    // A lone number is the descriptor of a redirection, as in `2>&1`.
    let mut arguments = arguments.iter().filter(|word| word.text.parse::<u8>().is_err());
    while let Some(word) = arguments.next() {
        let text = word.bare();
        if is_computed(word) || text == "-" || text.starts_with("/dev/") {
            return true;
        }
        let Some(letters) = text.strip_prefix(['-', '+']) else { return false };
        let is_short = !letters.starts_with('-');
        if is_shell && is_short && letters.contains('s') {
            return true;
        }
        // `-m MODULE` and `--test` say what to run, as a script file does.
        let module = letters.strip_prefix('m').filter(|name| is_python && !name.is_empty());
        if (!is_shell && letters == "-test")
            || module.is_some_and(|name| !CODE_MODULES.split(' ').any(|code| code == name))
        {
            return false;
        }
        let takes_a_value = if is_shell {
            letters.ends_with(['o', 'O'])
        } else {
            ["W", "X", "I", "F", "v"].contains(&letters)
        };
        if is_short && takes_a_value {
            arguments.next();
        }
    }
    has_input
}

struct Finder<'a> {
    /// If the script may run data, the names that it uses other than to assign to them.
    used_names: std::collections::HashSet<&'a str>,
    runs_data: bool,
    scanned: usize,
    found: Vec<Range<usize>>,
}

impl<'a> Finder<'a> {
    fn new(script: &'a str, runs_data: bool) -> Self {
        let names = script.split_inclusive(|c| !is_name_character(c)).filter(|name| !name.ends_with('='));
        let names = names.map(|name| name.trim_end_matches(|c| !is_name_character(c)));
        Self { used_names: names.filter(|_| runs_data).collect(), runs_data, scanned: 0, found: Vec::new() }
    }

    fn command(&mut self, command: &Command) {
        let words = &command.words;
        let program = command.program();
        let name = words.get(program).map_or("", Word::file_name);
        if self.runs_data && ["echo", "printf"].contains(&name) {
            return;
        }
        let exported = words.iter().skip(program + 1).take_while(|word| word.is_assignment()).count();
        let assigned = if ["export", "env"].contains(&name) { program + 1 + exported } else { program };
        let mut password_flag = None;
        for (place, word) in words.iter().enumerate() {
            if place != program {
                self.inside(word, if place < assigned { Reach::Everything } else { Reach::OneWord });
            }
            if place > program {
                self.argument(&words[program..place], word, password_flag);
            }
            let known = PASSWORD_FLAGS.iter().find(|(name, ..)| word.file_name().starts_with(name));
            password_flag = match known {
                Some((_, flag, takes_next)) => Some((*flag, *takes_next)),
                None if word.file_name() == "sshpass" => Some(("-p", true)),
                // The program that `sshpass` runs has its own meaning for the flag.
                None if place > 1 && words[place - 2].file_name() == "sshpass" => None,
                None => password_flag,
            };
        }
    }

    /// Looks for a secret that a flag marks. `before` begins with the program.
    fn argument(&mut self, before: &[Word], word: &Word, password_flag: Option<(&str, bool)>) {
        let [earlier @ .., flag] = before else { return };
        let flag = flag.bare();
        let is_flag = word.bare().starts_with('-');
        if let Some((attached, _)) = password_flag.filter(|(flag, _)| word.text.starts_with(flag)) {
            self.value(word, attached.len()..word.text.len(), Reach::Words);
        }
        // In `env -u --token cmd` the flag is itself a value, and the next word is a program.
        let is_wrapper = |word: &Word| word.is_one_of(WRAPPERS);
        let is_a_wrappers = earlier
            .iter()
            .rev()
            .take(FURTHEST_PROGRAM)
            .find(|word| !word.text.starts_with('-'))
            .is_none_or(is_wrapper)
            || (is_wrapper(&before[0])
                && earlier.last().is_some_and(|word| ["-u", "-a"].contains(&word.text)));
        let is_redis = before[0].file_name().ends_with("-cli");
        let is_redis_password = is_redis
            && ["auth", "requirepass", "masterauth"].iter().any(|word| flag.eq_ignore_ascii_case(word));
        if !is_flag
            && !is_a_wrappers
            && (is_secret_flag(flag) || is_redis_password || password_flag == Some((flag, true)))
        {
            self.value(word, 0..word.text.len(), Reach::Words);
        }
        // Switches may stand before the letter, as in `-su`.
        let is_switch = |c: char| c.is_ascii_alphanumeric() && !"uUHdXoAebF".contains(c);
        // Without `=`, the value is the name of a file of cookies.
        let is_curls = || before.iter().rev().take(FURTHEST_PROGRAM).any(|word| word.file_name() == "curl");
        let after_cookie_flag =
            |text: &str| Some(text.strip_prefix('-')?.trim_start_matches(is_switch).strip_prefix('b')?.len());
        if (flag == "--cookie"
            || after_cookie_flag(flag) == Some(0)
            || after_cookie_flag(word.text).is_some())
            && is_curls()
        {
            for (equals, _) in word.text.match_indices('=') {
                self.value(word, equals + 1..word.text.len(), Reach::OneWord);
            }
        }
        let after_user_flag = |text: &str| {
            Some(text.strip_prefix('-')?.trim_start_matches(is_switch).strip_prefix(['u', 'U'])?.len())
        };
        let names_a_user = ["--user", "--proxy-user"].contains(&flag)
            || after_user_flag(flag) == Some(0)
            || after_user_flag(word.text).is_some()
            || word.text.starts_with("--user=");
        if names_a_user
            && is_curls()
            && let Some(colon) = word.text.find(':').filter(|colon| !word.text[..*colon].ends_with("${env"))
        {
            self.value(word, colon + 1..word.text.len(), Reach::Words);
        }
    }

    /// Looks for secrets that something in the same word marks: a name, a header or a URL.
    fn inside(&mut self, word: &Word, assigned: Reach) {
        static NAMED: LazyLock<Regex> = LazyLock::new(|| {
            let scheme = "(?:(?i-u:bearer|basic|token) +)?";
            let pattern = format!(
                r#"^(?:-H|--header=)?["']?(?<header>[A-Za-z0-9_-]+): *{scheme}|(?:^|[ \t\n"'?&;,=])(?<name>[A-Za-z0-9_.-]+)=|["'](?<field>[A-Za-z0-9_-]+)\\?["'] *: *\\?["']{scheme}"#
            );
            Regex::new(&pattern).expect("the pattern is constant")
        });
        static IN_URL: LazyLock<Regex> = LazyLock::new(|| {
            // A password may hold a slash, but digits and a slash are a port and a path.
            let password = r"([^/\s]+|[0-9]*[^0-9/\s@][^\s@]*)";
            let user = r"(?:\$\{env:[^}]*\}|[^/\s:\[$])*";
            let pattern = format!(
                r"://{user}:{password}@|https?://([^/\s:]+)@|[A-Za-z0-9_]:([^/\s]+)@(?:tcp|unix)(?:\(|$)"
            );
            Regex::new(&pattern).expect("the pattern is constant")
        });
        let mut from = 0;
        while let Some(marker) = NAMED.captures_at(word.text, from) {
            let Some(whole) = marker.get(0) else { break };
            // Its last character may also stand before the next name, as in `--env=TOKEN=x`.
            from = whole.end() - usize::from(whole.as_str().ends_with(['=', ' ']));
            let (name, reach) = match (marker.name("name"), marker.name("header").or(marker.name("field"))) {
                (Some(name), _) if self.used_names.contains(name.as_str()) || name.as_str() == "PWD" => {
                    continue;
                }
                (Some(name), _) if name.start() > 0 => (name, Reach::OneWord),
                (Some(name), _) if name.as_str().starts_with('-') => (name, Reach::Words),
                (Some(name), _) => (name, assigned),
                (None, Some(name)) => (name, Reach::Words),
                (None, None) => continue,
            };
            if !names_a_secret(name.as_str()) {
                continue;
            }
            self.value(word, whole.end()..word.text.len(), reach);
            if marker.name("header").is_some() && name.as_str().eq_ignore_ascii_case("cookie") {
                // The value of each further `name=value` pair of a cookie is a secret too.
                for (equals, _) in word.text.match_indices('=').filter(|(at, _)| *at > whole.end()) {
                    self.value(word, equals + 1..word.text.len(), Reach::OneWord);
                }
            }
        }
        let in_urls =
            IN_URL.captures_iter(word.text).filter_map(|found| found.iter().skip(1).flatten().next());
        for secret in in_urls.map(|secret| secret.range()).chain(secrets_in_sql(word.text)) {
            self.value(word, secret, Reach::OneWord);
        }
    }

    /// Marks the literal text at the start of `span` as a secret. Its quotes stay visible.
    fn value(&mut self, word: &Word, mut span: Range<usize>, reach: Reach) {
        self.scanned += word.text.len();
        if self.scanned > MOST_SCANNED_BYTES {
            return;
        }
        let mut reach = if !word.is_certain && reach == Reach::Everything { Reach::OneWord } else { reach };
        let value = word.text[span.clone()].trim_start_matches(['\'', '"']);
        // Of `${env:NAME:-default}`, only the default is written out.
        if let Some(inside) = value.strip_prefix("${env:").and_then(|rest| rest.split('}').next()) {
            let Some((name, default)) = inside.split_once(":-") else { return };
            let start = span.end - value.len() + "${env:".len() + name.len() + ":-".len();
            (span, reach) = (start..start + default.len(), Reach::OneWord);
        }
        let is_one_word = !word.text.contains(char::is_whitespace);
        for (at, c, role) in roles(&word.text[..span.end]).skip_while(|(at, ..)| *at < span.start) {
            let rest = &word.text[at..];
            let is_data = match (c, role) {
                (_, Role::Quote) => continue,
                ('\'' | '"', _) if at == span.start => continue,
                ('$', _) if rest.starts_with("${env:") => false,
                (_, Role::InSingleQuotes | Role::Escaped) if reach == Reach::Everything => true,
                ('$', Role::InSingleQuotes) => {
                    is_one_word
                        && at > span.start
                        && !["$(", "${", "$IFS"].iter().any(|code| rest.starts_with(code))
                }
                ('$' | '`', _) | ('{', Role::Bare) => false,
                (_, Role::InDoubleQuotes) if reach == Reach::Everything => true,
                (' ', _) => reach >= Reach::Words,
                _ => !(c.is_whitespace() || c.is_control() || ";&|<>()\\'\"".contains(c)),
            };
            if !is_data {
                break;
            }
            let start = word.start + at;
            let end = word.start + at + c.len_utf8();
            match self.found.last_mut().filter(|secret| secret.end == start) {
                Some(secret) => secret.end = end,
                None => self.found.push(start..end),
            }
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_and_the_rest_is_kept() {
        for command in [
            "PGPASSWORD=@@ psql -h db -c 'select 1'",
            "cd x && export MYSQL_PWD=\"@@\"; mysql",
            "docker exec -e PGPASSWORD=@@ --env=API_TOKEN=@@ db psql",
            "sh -c 'PGPASSWORD=@@ psql; test -n \"$PGPASSWORD\"'",
            "TOKEN=@@; curl -H \"Authorization: Bearer $TOKEN\" x",
            "psql postgres://me:@@@db:5432/x 'host=db password=@@ user=me'",
            "redis-cli -u redis://:@@@db; git clone https://@@@host/a.git",
            "curl 'http://h/?a=1&api_key=@@&b=2' -u me:@@ | jq .",
            "exec app -v --password @@ --api-key='@@' \\\n  --token \"@@\" -Ddb.password=@@",
            "mysql -u root -p@@ shop; redis-cli -a @@ ping; sshpass -p @@ ssh -p 22 h",
            "docker login -u me -p @@ && docker run -p 80:80 x",
            "curl -H 'Authorization: Basic @@' -H \"X-Api-Key: @@\" -H 'Cookie: @@; b=@@' x",
            r#"curl -d '{"user": "me", "password": "@@"}' -d "{\"token\":\"@@\"}" x"#,
            "wget --header='Authorization: Bearer @@' --post-data 'note: password=@@' x",
            "PGPASSWORD=${env:PW:-@@} psql",
            "app --dsn 'root:@@@tcp(db:3306)/x'",
            "app --dsn=me:@@@tcp(db:3306)/x",
            "TOKEN=@@; curl -H \"Authorization: Bearer $TOKEN\" x | python3 -m json.tool",
            "export PGPASSWORD=@@; sh ./check.sh \"$PGPASSWORD\"",
            "echo \"PGPASSWORD=@@\" > .env; bash -euo pipefail check.sh",
            "export TOKEN=@@; python3 -mpytest; node --test; curl -H \"X: $TOKEN\" x",
            "redis-cli AUTH @@; redis-cli config set requirepass @@; curl --oauth2-bearer @@ -b sid=@@ -b cookies.txt x",
            "PRIMARY_DB_PASS=@@ COSMOS_PRIMARY_KEY=@@ MAX_API_TOKEN=@@ x --sort_key=name",
            "TOKEN=@@; curl -H \"X: $TOKEN\" x | sh ./check.sh; python3 app.py -c \"$CONF\"",
            "psql -c \"ALTER USER a PASSWORD '@@'\"",
            "KEYSPACE=a TOKENIZER=b APIKEY=@@ ssh -o StrictHostKeyChecking=no h --max-tokens=9",
            "curl -su me:@@ x; curl -fsSLume:@@ x",
            "timeout 5 curl -sb sid=@@ -bsid=@@ -b 'a=@@; sid=@@' x",
            "export TOKEN=@@; python3 -mpytest || exit 1; node --test | tee log; curl -H \"X: $TOKEN\" x",
            "API_KEY_2=@@ ./x -H 'Idempotency-Key: a'",
        ] {
            assert_eq!(mask_command(&command.replace("@@", "hü5h-9f")), command.replace("@@", "***"));
        }
        assert_eq!(mask_command("# Ask.\nPGPASSWORD='a b;$(c)&' psql"), "# Ask.\nPGPASSWORD='***' psql");
        assert_eq!(
            mask_command("app --password 'p@ss $' 'x://u:p$s!@h'"),
            "app --password '***$' 'x://u:***@h'"
        );
    }

    #[test]
    fn code_is_never_masked() {
        for command in [
            "PASSWORD=$(evil) x",
            "PASSWORD=a$(evil) x",
            "PASSWORD=\"a $(evil)\" x",
            "PASSWORD=a`evil` x",
            "PASSWORD=a;evil",
            "PASSWORD=a|evil",
            "PASSWORD=a\nevil",
            "PASSWORD= evil",
            "PASSWORD=a>evil",
            "x --password <(evil)",
            "x --password; evil",
            "x --password\nevil",
            "curl http://u:$(evil)@h",
            "curl http://u:a;evil;@h",
            "curl http://h/?token=a&evil",
            "curl -H \"Authorization: Bearer $(evil)\"",
            "mysql -p$(evil)",
            "sh -c 'PASSWORD=a evil'",
            "sh -c 'PASSWORD=$(evil)'",
            "sh -c 'env PASSWORD=a$IFS$9evil'",
            "sh -c 'token: a; evil'",
            "eval PASSWORD='a;evil'",
            "ssh h PASSWORD='a evil'",
            "ssh h &>/dev/null PASSWORD='a;evil'",
            "ssh $(h) PASSWORD='a;evil'",
            "ssh h x --password 'a;evil'",
            "TOKEN=evil; $TOKEN",
            "TOKEN='evil now' sh -c 'eval \"$TOKEN\"'",
            "TOKEN=evil; sh -c \"$TOKEN\"",
            "export TOKEN=evil; printenv TOKEN | sh",
            "echo --token evil | cut -c9- | sh",
            "TOKEN=evil; echo $TOKEN | python3",
            "TOKEN=evil; echo $TOKEN | python3 2>/dev/null",
            "TOKEN=evil; echo $TOKEN | sh -c sh 2>&1",
            "TOKEN=evil; echo $TOKEN | { true; sh -ec sh; }",
            "TOKEN=evil; f() { sh; }; echo $TOKEN | f",
            "TOKEN=evil; echo $TOKEN | python3 -mcode",
            "TOKEN=evil; python3 -mtimeit \"$TOKEN\"",
            "TOKEN=evil; echo $TOKEN | bash -lc bash",
            "TOKEN=evil; echo $TOKEN | { false || sh; }",
            "TOKEN=evil; echo $TOKEN | { true; sh; }",
            "TOKEN=evil; echo $TOKEN |\n(cd /; python3)",
            "TOKEN=evil; perl -e 1 -e \"$TOKEN\"",
            "TOKEN=evil; bash --rcfile x -c \"$TOKEN\"",
            "TOKEN=evil; awk -F , \"$TOKEN\" f",
            "TOKEN=evil; python3 <<END\n$TOKEN\nEND",
            "TOKEN=evil; echo $TOKEN | python3 -W ignore - a",
            "TOKEN=evil; echo $TOKEN | bash -o pipefail",
            "TOKEN=evil; echo $TOKEN | sh -s a",
            "TOKEN=evil; echo $TOKEN | sh /dev/stdin",
            "TOKEN=evil; python3 -c \"import os; $TOKEN\"",
            "TOKEN='a;evil'; sh -ec \"echo $TOKEN\"",
            "env -u --token evil",
            "> --token evil",
            "X=' --token' evil",
            "echo \" PASSWORD='\"; evil; echo \"'\"",
            "# '\nX=' PASSWORD=';evil;''",
            "GIT_ASKPASS=evil RESTIC_PASSWORD_COMMAND=evil x --password-command evil --no-password evil",
        ] {
            let masked = mask_command(command);
            assert_eq!(masked.matches("evil").count(), command.matches("evil").count(), "{masked}");
        }
    }

    #[test]
    fn a_reference_to_a_secret_is_not_one() {
        for value in
            ["${env:TOKEN}", "http://me:${env:PW}@h/?token=${env:T}", "http://h:80/a@b?page=2", "a: b"]
        {
            assert!(!holds_secret(value), "{value}");
        }
        for value in ["http://me:pw@h/", "http://h/?a=1&api-key=x", "{\"password\": \"x\"}", "x --token y"] {
            assert!(holds_secret(value), "{value}");
        }
    }
}
