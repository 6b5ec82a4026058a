//! Finds functions in the text of a shell script, which need not be UTF-8.

use regex::bytes::Regex;

use super::quoting::lines_of_code;

/// The offset just after the opening `{` or `(` of each definition of the function that begins a line of code.
pub(super) fn bodies_of(name: &str, script: &[u8]) -> Vec<usize> {
    let name = regex::escape(name);
    let parentheses = r"[ \t]*\([ \t]*\)";
    let head = format!(r"function[ \t]+{name}(?:{parentheses}|\s)|{name}{parentheses}");
    let blanks_and_comments = r"(?:\s|#[^\n]*\n)*";
    let definition = format!(r"(?m-u)^[ \t]*(?:{head}){blanks_and_comments}(?:(\{{)\s|(\()[^()])");
    let Ok(definition) = Regex::new(&definition) else { return Vec::new() };
    let code = lines_of_code(script);
    let definitions = definition.captures_iter(script);
    definitions
        .filter(|found| found.get(0).is_some_and(|whole| code.binary_search(&whole.start()).is_ok()))
        .filter_map(|found| Some(found.get(1).or(found.get(2))?.end()))
        .collect()
}

/// The offset at which `part` first occurs in `text`.
pub(super) fn find(text: &[u8], part: &str) -> Option<usize> {
    text.windows(part.len()).position(|window| window == part.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_define_a_function_is_found_and_nothing_else() {
        for (head, rest) in [
            ("go() {", "\n:\n}"),
            ("  go ( ) {", " :; }"),
            ("go() # why\n{", "\n:\n}"),
            ("function go {", " :; }"),
            ("function go\n{", " :; }"),
            ("function go () {", " :; }"),
            ("go() (", "cd /)"),
            ("ergo() { :; }\n# go() { old; }\ngo(){", " :; }\ngo"),
        ] {
            assert_eq!(bodies_of("go", format!("{head}{rest}").as_bytes()), [head.len()], "{head}");
        }
        for other in ["go_on() { :; }", "function gone { :; }", "go() ((1))", "go", "echo 'go() { :; }'"] {
            assert_eq!(bodies_of("go", other.as_bytes()), [0; 0], "{other}");
        }
    }
}
