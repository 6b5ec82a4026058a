//! Short names for programs and dependencies, which stay the same from run to run.

use std::collections::HashSet;

const INTERPRETERS: [&str; 11] =
    ["python", "pypy", "node", "nodejs", "java", "ruby", "perl", "php", "deno", "bun", "dotnet"];
/// An interpreter's flags whose value is the next word, and is no script.
const FLAGS_WITH_VALUES: [&str; 9] =
    ["-cp", "-classpath", "--class-path", "--add-opens", "--add-modules", "-W", "-X", "-r", "--require"];
const LONGEST: usize = 40;

/// The name of a program, from its command line: the script or module for an interpreter, and else the file.
///
/// No other argument is ever used, since it may be a secret.
pub fn program_name<'a>(mut words: impl Iterator<Item = &'a str>) -> String {
    // A program may have written a title such as `nginx: worker process` over its arguments.
    let first = words.next().unwrap_or_default();
    let first = if first.starts_with('/') && !first.contains([':', '=']) {
        // A path may hold a space, but an option or a second path begins the arguments.
        [" -", " /"].iter().fold(first, |title, start| title.split(start).next().unwrap_or(title))
    } else {
        first.split(' ').next().unwrap_or(first)
    };
    let program = file_name(first).split(' ').next().unwrap_or_default().trim_end_matches(':');
    let is_interpreter =
        INTERPRETERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    let script = is_interpreter.then(|| script_in(words)).flatten().filter(|script| is_plain(script));
    let name =
        script.unwrap_or(program).chars().filter(|c| !c.is_control()).take(LONGEST).collect::<String>();
    if name.is_empty() { "a process".to_owned() } else { name }
}

/// A name for a scenario that is about this command.
pub fn command_name(words: &[String]) -> String {
    stem(&program_name(
        words.iter().map(String::as_str).skip_while(|word| word.contains('=') || *word == "env"),
    ))
}

fn script_in<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    while let Some(word) = words.next() {
        match word {
            "-c" | "-e" | "-p" | "--eval" | "-" => return None,
            _ if FLAGS_WITH_VALUES.contains(&word) => drop(words.next()),
            _ if word.starts_with('-') || word == "run" => {}
            _ => return Some(file_name(word)),
        }
    }
    None
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

/// A program's name as that of a dependency, such as `orders` for `orders.py`.
pub(super) fn stem(program: &str) -> String {
    let endings = [".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".java", ".rb", ".php", ".pl", ".dll"];
    let stem = endings.iter().find_map(|ending| program.strip_suffix(ending)).unwrap_or(program);
    stem.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "-")
}

/// Makes names unique. Each comes with its port, which is added to all that are alike, so that none depends on
/// which was called first.
pub fn make_unique(wanted: &[(String, u16)], mut taken: HashSet<String>) -> Vec<String> {
    let unique = wanted.iter().map(|(name, port)| {
        let is_shared = taken.contains(name) || wanted.iter().filter(|(other, _)| other == name).count() > 1;
        let has_port = name.ends_with(&format!("-{port}"));
        let base = if is_shared && !has_port { format!("{name}-{port}") } else { name.clone() };
        let mut numbered = [base.clone()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
        numbered.find(|name| taken.insert(name.clone())).unwrap_or_default()
    });
    unique.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_named_by_its_script_and_never_by_another_argument() {
        for (command, name) in [
            ("/usr/bin/python3.11|-X|dev|-u|src/shop.py|--token|abc", "shop.py"),
            ("python|-m|pytest|-q", "pytest"),
            ("python|-c|login('hunter2')", "python"),
            ("java|-Dpassword=x|-cp|a.jar:b.jar|com.shop.Main", "com.shop.Main"),
            ("java|-jar|/srv/shop.jar", "shop.jar"),
            ("nginx: worker process", "nginx"),
            ("/usr/bin/redis-server 127.0.0.1:6379", "redis-server"),
            ("/my tools/curl|-u|me:secret", "curl"),
            ("/srv/shop --key ab/hunter2", "shop"),
            ("/srv/shop key=ab/hunter2", "shop"),
            ("", "a process"),
        ] {
            assert_eq!(program_name(command.split('|')), name);
        }
    }

    #[test]
    fn names_that_are_alike_all_get_their_port() {
        let wanted = [("redis", 1), ("postgres", 2), ("redis", 3), ("tcp-4", 4), ("tcp-4", 4), ("kafka", 5)];
        let wanted = wanted.map(|(name, port)| (name.to_owned(), port));
        assert_eq!(
            make_unique(&wanted, ["kafka".to_owned()].into()),
            ["redis-1", "postgres", "redis-3", "tcp-4", "tcp-4-2", "kafka-5"]
        );
    }
}
