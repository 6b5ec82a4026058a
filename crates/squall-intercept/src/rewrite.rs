//! Finds the addresses in a program's environment, and writes other addresses in their place.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

pub type Variables = BTreeMap<String, String>;

/// URL schemes with their usual ports, and whether the client checks a certificate against the host.
const SCHEMES: [(&str, u16, bool); 14] = [
    ("http", 80, false),
    ("https", 443, true),
    ("ws", 80, false),
    ("wss", 443, true),
    ("postgres", 5432, false),
    ("postgresql", 5432, false),
    ("mysql", 3306, false),
    ("mariadb", 3306, false),
    ("redis", 6379, false),
    ("rediss", 6380, true),
    ("amqp", 5672, false),
    ("amqps", 5671, true),
    ("mongodb", 27017, false),
    ("nats", 4222, false),
];

/// One address, and where the environment gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Mention {
    /// A name in lower case, or an address without brackets.
    pub host: String,
    pub port: u16,
    /// Whether the client checks a certificate against the host, which must therefore stay as it is.
    pub is_tls: bool,
    /// Whether it is a web URL, whose host is also sent to the server.
    pub is_web: bool,
    /// The variable that holds the host.
    pub variable: String,
    place: Place,
}

#[derive(Clone, Debug, PartialEq)]
enum Place {
    /// This part of the value is `HOST:PORT`, or the host of a URL that leaves out its port.
    Inside(Range<usize>),
    /// The whole value is the host, and this other variable holds the port.
    Pair(String),
}

/// Every address in URLs, in lists of `HOST:PORT`, and in pairs such as `PGHOST` and `PGPORT`.
pub fn mentions(variables: &Variables) -> Vec<Mention> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        let start = r"([A-Za-z][A-Za-z0-9+]*)://(?:[^/ \t]*@)?|^|[, ]";
        Regex::new(&format!(r"(?:{start})(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_][A-Za-z0-9_.-]*)(?::([0-9]+))?"))
            .expect("the pattern is constant")
    });
    let mut found = Vec::new();
    // A forward proxy carries the traffic of many dependencies, and is none itself.
    for (variable, value) in
        variables.iter().filter(|(name, _)| !name.to_ascii_lowercase().ends_with("_proxy"))
    {
        let mention = |host: &str, port, place| {
            let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
            Mention { host, port, is_tls: false, is_web: false, variable: variable.clone(), place }
        };
        let port_variable = variable.strip_suffix("HOST").map(|prefix| format!("{prefix}PORT"));
        // A bare `HOST` and `PORT` say where the program itself listens.
        if let Some(other) = port_variable.filter(|other| other != "PORT" && !value.contains(['/', ':', ',']))
            && let Some(port) = variables.get(&other).and_then(|port| port.trim().parse().ok())
        {
            let prefix = &other[..other.len() - "PORT".len()];
            let is_tls = variables.iter().any(|(name, value)| {
                name.strip_prefix(prefix).is_some_and(|key| asks_for_tls(&format!("{key}={value}")))
            });
            found.push(Mention { is_tls, ..mention(value.trim(), port, Place::Pair(other)) });
            continue;
        }
        // In `jdbc:postgresql://…`, the first word would otherwise use up the start of the URL.
        let skipped = if value.starts_with("jdbc:") { "jdbc:".len() } else { 0 };
        found.extend(ADDRESS.captures_iter(&value[skipped..]).filter_map(|parts| {
            let host = parts.get(2)?;
            let end = parts.get(0)?.end() + skipped;
            let scheme = parts.get(1).map(|scheme| scheme.as_str().to_ascii_lowercase());
            let known = SCHEMES
                .iter()
                .find(|known| scheme.as_ref().and_then(|s| s.split('+').next()) == Some(known.0));
            let port = match parts.get(3) {
                Some(port) => port.as_str().parse().ok().filter(|port| *port != 0)?,
                None => known.filter(|_| !scheme.as_ref().is_some_and(|scheme| scheme.ends_with("+srv")))?.1,
            };
            let is_whole = value[end..].chars().next().is_none_or(|next| ",/?; ".contains(next));
            let is_host = !host.as_str().bytes().all(|byte| byte.is_ascii_digit());
            (is_whole && is_host).then(|| Mention {
                is_tls: known.is_some_and(|known| known.2) || asks_for_tls(value),
                is_web: known.is_some_and(|known| matches!(known.1, 80 | 443)),
                ..mention(host.as_str(), port, Place::Inside(host.start() + skipped..end))
            })
        }));
    }
    found
}

/// Whether the text has an option that makes a client check its server's certificate.
fn asks_for_tls(options: &str) -> bool {
    static OPTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?i-u:(?:ssl|tls)=(?:true|1)|ssl[-_]?mode=verify)").expect("the pattern is constant")
    });
    OPTION.is_match(options)
}

/// The variables that change if each mention, in the order in which [`mentions`] gave them, gets a new host and port.
pub fn replace(variables: &Variables, changes: &[(Mention, String, u16)]) -> Variables {
    let mut changed = Variables::new();
    // From the last to the first, so that the places of the earlier ones stay right.
    for (mention, host, port) in changes.iter().rev() {
        let original = || variables.get(&mention.variable).cloned().unwrap_or_default();
        let value = changed.entry(mention.variable.clone()).or_insert_with(original);
        match &mention.place {
            Place::Inside(range) if host.contains(':') => {
                value.replace_range(range.clone(), &format!("[{host}]:{port}"))
            }
            Place::Inside(range) => value.replace_range(range.clone(), &format!("{host}:{port}")),
            Place::Pair(port_variable) => {
                host.clone_into(value);
                changed.insert(port_variable.clone(), port.to_string());
            }
        }
    }
    changed
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The variables that change if every address becomes `new` with the next port.
    fn rewritten(pairs: &[(&str, &str)]) -> Vec<String> {
        let variables = pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let changes: Vec<_> = mentions(&variables)
            .into_iter()
            .map(|found| (found.clone(), "new".into(), found.port + 1))
            .collect();
        replace(&variables, &changes).into_iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    #[test]
    fn urls_lists_and_pairs_are_rewritten_and_the_rest_of_the_value_stays() {
        for (before, after) in [
            (
                "postgresql+psycopg://me:p@ss:1@db/shop?a=b",
                "postgresql+psycopg://me:p@ss:1@new:5433/shop?a=b",
            ),
            ("jdbc:mysql://db:3307/shop", "jdbc:mysql://new:3308/shop"),
            ("redis://[::1]:7000/0", "redis://new:7001/0"),
            ("one:9092,10.0.0.2:9094", "new:9093,new:9095"),
            ("mongodb://a:1,b:3/shop", "mongodb://new:2,new:4/shop"),
        ] {
            assert_eq!(rewritten(&[("A", before)]), [format!("A={after}")]);
        }
        assert_eq!(rewritten(&[("PGHOST", "db"), ("PGPORT", "5432")]), ["PGHOST=new", "PGPORT=5433"]);
    }

    #[test]
    fn an_option_that_checks_a_certificate_marks_an_address_as_tls() {
        let is_tls = |pairs: &[(&str, &str)]| {
            mentions(&pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())[0]
                .is_tls
        };
        for url in [
            "mongodb://db/?tls=true",
            "jdbc:mysql://db/a?useSSL=true",
            "mysql://db/a?ssl-mode=VERIFY_IDENTITY",
        ] {
            assert!(is_tls(&[("A", url)]), "{url}");
        }
        assert!(!is_tls(&[("A", "postgres://db/a?sslmode=require")]));
        assert!(is_tls(&[("PGHOST", "db"), ("PGPORT", "5432"), ("PGSSLMODE", "verify-full")]));
        assert!(!is_tls(&[("PGHOST", "db"), ("PGPORT", "5432"), ("REDIS_TLS", "true")]));
    }

    #[test]
    fn other_values_are_left_alone() {
        let others = [
            ("HOST", "localhost"),
            ("PORT", "8080"),
            ("https_proxy", "http://proxy:3128"),
            ("PATH", "/bin:/usr/bin"),
            ("AT", "12:30"),
            ("DISPLAY", "localhost:10.0"),
            ("ATLAS", "mongodb+srv://cluster.example.com/shop"),
            ("BIG", "host:70000"),
        ];
        assert_eq!(rewritten(&others), [""; 0]);
    }
}
