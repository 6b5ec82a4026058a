//! The manual and the examples: their scenarios are valid, their commands exist and their links lead somewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::support::{Sandbox, repository};

/// The flags under which every scenario that the project shows or writes must be valid.
pub(crate) const GRANTS: [&str; 5] =
    ["--strict", "--yes", "--allow-container=*", "--allow-namespace=shop", "--allow-node=*"];

/// Every Markdown file that is written by hand or generated into the repository, as a path from its root.
fn pages() -> Vec<PathBuf> {
    fn collect(folder: &Path, pages: &mut Vec<PathBuf>) {
        for entry in repository().join(folder).read_dir().unwrap().map(Result::unwrap) {
            let path = folder.join(entry.file_name());
            let is_output = [".git", "target", "dist", "reports"].iter().any(|name| path == Path::new(name));
            if entry.file_type().unwrap().is_dir() && !is_output {
                collect(&path, pages);
            } else if path.extension().is_some_and(|ending| ending == "md") {
                pages.push(path);
            }
        }
    }
    let mut pages = Vec::new();
    collect(Path::new(""), &mut pages);
    pages.sort();
    pages
}

/// A Markdown file, split at its code fences.
struct Page {
    path: PathBuf,
    /// The lines outside the fences.
    prose: String,
    /// Each fenced block's language and text.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let mut page = Self { path: path.into(), prose: String::new(), blocks: Vec::new() };
        // The indentation of the open fence, which is not zero inside a list.
        let mut open = None;
        for line in fs::read_to_string(repository().join(path)).unwrap().lines() {
            match (line.trim_start().strip_prefix("```"), open) {
                (Some(_), Some(_)) => open = None,
                (Some(language), None) => {
                    open = line.find('`');
                    page.blocks.push((language.to_owned(), String::new()));
                }
                (None, Some(indent)) => {
                    page.blocks.last_mut().unwrap().1 += &format!("{}\n", line.get(indent..).unwrap_or(""));
                }
                (None, None) => page.prose += &format!("{line}\n"),
            }
        }
        assert!(open.is_none(), "{} has a code fence that is not closed", path.display());
        page
    }

    fn all() -> Vec<Self> {
        pages().iter().map(|path| Self::read(path)).collect()
    }

    fn blocks_of(&self, language: &'static str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |(each, _)| each == language).map(|(_, text)| text.as_str())
    }

    /// The targets of the links and images that stay in the repository.
    fn relative_links(&self) -> Vec<String> {
        static CODE_OR_LINK: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"`[^`]*`|\]\(([^)\s]+)[^)]*\)|(?m:^)\[[^\]]+\]: (\S+)").unwrap());
        let targets =
            CODE_OR_LINK.captures_iter(&self.prose).filter_map(|found| found.get(1).or(found.get(2)));
        targets.map(|target| target.as_str().to_owned()).filter(|target| !target.contains(':')).collect()
    }

    /// The anchors that GitHub gives the headings.
    fn anchors(&self) -> BTreeSet<String> {
        let mut anchors = BTreeSet::new();
        for heading in self
            .prose
            .lines()
            .filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '))
        {
            let mut slug = heading.trim().to_lowercase().replace(' ', "-");
            slug.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
            let mut candidates =
                [slug.clone()].into_iter().chain((1..).map(|number| format!("{slug}-{number}")));
            anchors.insert(candidates.find(|candidate| !anchors.contains(candidate)).unwrap());
        }
        anchors
    }

    /// The file or folder that a link leads to, if it exists, and the link's anchor.
    fn follow<'a>(&self, link: &'a str) -> (Option<PathBuf>, Option<&'a str>) {
        let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
        let own = repository().join(&self.path);
        let target = if file.is_empty() { own } else { own.parent().unwrap().join(file) };
        (target.canonicalize().ok().filter(|target| target.starts_with(repository())), anchor)
    }
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let pages = Page::all();
    let anchors: BTreeMap<_, _> =
        pages.iter().map(|page| (repository().join(&page.path), page.anchors())).collect();
    let mut followed = 0;
    let mut broken = Vec::new();
    for page in &pages {
        for link in page.relative_links() {
            let resolves = match page.follow(&link) {
                (Some(target), Some(anchor)) => anchors.get(&target).is_some_and(|all| all.contains(anchor)),
                (target, _) => target.is_some(),
            };
            followed += 1;
            broken.extend((!resolves).then(|| format!("{}: {link} leads nowhere", page.path.display())));
        }
    }
    assert_none(&broken);
    assert!(followed > pages.len(), "only {followed} links were found");
}

#[test]
fn the_index_lists_every_page() {
    let index = Page::read(Path::new("docs/README.md"));
    let listed: BTreeSet<_> = index.relative_links().iter().filter_map(|link| index.follow(link).0).collect();
    let manual = pages().into_iter().filter(|path| path.starts_with("docs") && *path != index.path);
    let unlisted = manual.filter(|path| !listed.contains(&repository().join(path)));
    assert_none(
        &unlisted.map(|path| format!("docs/README.md does not list {}", path.display())).collect::<Vec<_>>(),
    );
}

/// The arguments of each call of `squall` in a shell script. A quoted argument is reduced to `_`.
fn calls(script: &str) -> Vec<Vec<String>> {
    static QUOTE_OR_COMMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"'[^']*'|"[^"]*"|(?m:^| )#.*"#).unwrap());
    let script = script.replace("\\\n", " ");
    let script = QUOTE_OR_COMMENT
        .replace_all(&script, |found: &Captures| if found[0].starts_with(['\'', '"']) { "_" } else { "" });
    let call = |command: &str| {
        let is_prefix =
            |word: &&str| ["sudo", "do", "then", "if", "exec"].contains(word) || word.contains('=');
        let mut words = command.split_whitespace().skip_while(is_prefix);
        (words.next()? == "squall").then(|| words.map(str::to_owned).collect())
    };
    script.split(['\n', '|', '&', ';', '(', ')']).filter_map(call).collect()
}

/// The commands and flags that Squall's help describes. It only ever runs `squall help`, never a documented command.
struct Grammar {
    sandbox: Sandbox,
    /// The help of each command that was asked for, or `None` if there is no such command.
    helps: BTreeMap<Vec<String>, Option<String>>,
}

impl Grammar {
    fn help(&mut self, command: &[String]) -> Option<String> {
        let help = self.helps.entry(command.to_vec()).or_insert_with(|| {
            let words: Vec<&str> = ["help"].into_iter().chain(command.iter().map(String::as_str)).collect();
            let help = self.sandbox.squall(&words);
            (help.code == Some(0)).then_some(help.stdout)
        });
        help.clone()
    }

    /// The first command or flag in a call that does not exist.
    fn unknown_word(&mut self, call: &[String]) -> Option<String> {
        let mut depth = 0;
        let mut help = self.help(&[]).unwrap();
        while let Some(word) = call.get(depth).filter(|word| !word.starts_with('-')) {
            let usage = help.lines().find(|line| line.starts_with("Usage:")).unwrap();
            if !usage.split(" [-- ").next().unwrap().split(" -- ").next().unwrap().contains("COMMAND") {
                break;
            }
            depth += 1;
            let Some(inner) = self.help(&call[..depth]) else { return Some(word.clone()) };
            help = inner;
        }
        // The first screen names its flags in sentences. The others have a line for each, before its description.
        let lines = help.lines().map(str::trim_start).filter(|line| depth == 0 || line.starts_with('-'));
        let names =
            lines.flat_map(|line| line.split("  ").next().unwrap().split([' ', ',', '[', ']', '`', '=']));
        let known: Vec<&str> = names
            .filter_map(|name| name.strip_prefix('-'))
            .map(|name| name.trim_start_matches('-'))
            .collect();
        let is_unknown = |word: &&String| {
            let name = word.trim_start_matches('-').split('=').next().unwrap();
            word.starts_with('-') && name.starts_with(char::is_alphabetic) && !known.contains(&name)
        };
        call[depth..].iter().take_while(|word| *word != "--").find(is_unknown).cloned()
    }
}

#[test]
fn every_command_and_flag_in_a_shell_block_exists() {
    // The guide to plugins calls the example plugin.
    let mut grammar = Grammar { sandbox: crate::plugins::with_example(), helps: BTreeMap::new() };
    let sample = "id=$(A=b squall create cpu hgo) # squall x\nsudo squall run 'a --b' \\\n --yse | squall status --limit=1";
    let found: Vec<_> = calls(sample).iter().map(|call| grammar.unknown_word(call)).collect();
    assert_eq!(found, [Some("hgo".to_owned()), Some("--yse".to_owned()), None]);

    let mut unknown = Vec::new();
    for page in Page::all() {
        for call in page.blocks_of("sh").flat_map(calls) {
            // ChaosBlade's spellings are not in the help, so they are checked as the command that they stand for.
            let native = crate::blade::as_native(&call).unwrap_or_else(|| call.clone());
            if let Some(word) = grammar.unknown_word(&native) {
                unknown.push(format!(
                    "{}: there is no `{word}` in: squall {}",
                    page.path.display(),
                    call.join(" ")
                ));
            }
        }
    }
    assert_none(&unknown);
    assert!(grammar.helps.len() > 30, "only {} commands were found", grammar.helps.len());
}

#[test]
fn every_scenario_in_the_docs_is_valid_under_strict() {
    let sandbox = crate::plugins::with_example();
    let mut checked = 0;
    let mut invalid = Vec::new();
    for page in Page::all() {
        for yaml in page.blocks_of("yaml").filter(|yaml| yaml.starts_with("apiVersion")) {
            let validated = sandbox.validate(yaml, &GRANTS);
            checked += 1;
            invalid.extend(
                (validated.code != Some(0))
                    .then(|| format!("{}:\n{}", page.path.display(), validated.stderr)),
            );
        }
    }
    assert_none(&invalid);
    assert!(checked > 5, "only {checked} scenarios were found");
}

#[test]
fn the_demo_runs_the_scenario_that_is_among_the_examples() {
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    let built_in = read("crates/squall/src/commands/demo/checkout.chaos.yaml");
    assert!(built_in.starts_with("apiVersion") && read("examples/checkout.chaos.yaml").ends_with(&built_in));
}

#[test]
fn every_example_is_valid_under_strict() {
    for folder in
        ["examples", "examples/compose", "examples/databases"].map(|folder| repository().join(folder))
    {
        let checked = Sandbox::new()
            .squall(&[
                "validate",
                "--strict",
                "--yes",
                "--allow-container=*",
                "--output",
                "json",
                folder.to_str().unwrap(),
            ])
            .exits(0)
            .json();
        let names =
            fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let scenarios = names.filter(|name| name.ends_with(".yaml") && name != "compose.yaml");
        assert_eq!(checked["scenarios"].as_array().unwrap().len(), scenarios.count());
    }
}

#[test]
fn the_fault_reference_is_current() {
    let generated = Sandbox::new().squall(&["faults", "--markdown"]).exits(0).stdout;
    let page = fs::read_to_string(repository().join("docs/reference/faults.md")).unwrap();
    assert!(page == generated, "run: cargo run -- faults --markdown > docs/reference/faults.md");
}
