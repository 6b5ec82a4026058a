//! `db.error`: statements that fail as they would on a real server.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Layer, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::scenario::Protocol;
use squall_core::secrets::Text;
use squall_core::words::quote;
use squall_proxy::{CallAction, DatabaseError, Dialect};

use super::{Statements, UNIT};

const DIALECTS: [(Dialect, Protocol); 3] = [
    (Dialect::Postgres, Protocol::Postgres),
    (Dialect::Mysql, Protocol::Mysql),
    (Dialect::Redis, Protocol::Redis),
];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Fail {
    /// The error to fail with. All three databases have `read-only`, `too-many-connections`, `shutdown` and `out-of-memory`. PostgreSQL and MySQL have `deadlock` and `timeout`, PostgreSQL has `serialization`, and Redis has `loading`. Or give `code`.
    error: Option<Name>,
    /// A SQLSTATE of PostgreSQL such as `23505`, an error number of MySQL such as `1205`, or the first word of an error of Redis such as `CLUSTERDOWN`.
    code: Option<Text>,
    #[serde(rename = "..statements")]
    #[schemars(flatten)]
    statements: Statements,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Name {
    Deadlock,
    Serialization,
    ReadOnly,
    TooManyConnections,
    Shutdown,
    Timeout,
    Loading,
    OutOfMemory,
}

impl Name {
    fn meaning(self) -> (&'static str, DatabaseError) {
        match self {
            Self::Deadlock => ("deadlock", DatabaseError::Deadlock),
            Self::Serialization => ("serialization", DatabaseError::Serialization),
            Self::ReadOnly => ("read-only", DatabaseError::ReadOnly),
            Self::TooManyConnections => ("too-many-connections", DatabaseError::TooManyConnections),
            Self::Shutdown => ("shutdown", DatabaseError::Shutdown),
            Self::Timeout => ("timeout", DatabaseError::Timeout),
            Self::Loading => ("loading", DatabaseError::Loading),
            Self::OutOfMemory => ("out-of-memory", DatabaseError::OutOfMemory),
        }
    }
}

impl Fail {
    /// The error with its name in quotes, and the protocols that have it. `None` if the parameters name none.
    fn chosen(&self) -> Option<(String, DatabaseError, Vec<Protocol>)> {
        let (name, error, only) = match (self.error, &self.code) {
            (Some(name), _) => (name.meaning().0, name.meaning().1, None),
            (None, code) => {
                let code = code.as_ref()?;
                let (error, dialect) = DatabaseError::from_code(&code.expose().to_ascii_uppercase())?;
                (code.written(), error, Some(dialect))
            }
        };
        let has_it = |dialect: Dialect| only.map_or(error.exists_in(dialect), |only| only == dialect);
        let protocols =
            DIALECTS.iter().filter(|(dialect, _)| has_it(*dialect)).map(|(_, protocol)| *protocol).collect();
        Some((quote(name), error, protocols))
    }
}

#[async_trait]
impl Kind for Fail {
    const ABOUT: About = About {
        name: "db.error",
        summary: "Fail statements with a real error of the database",
        lands_when: "it failed a statement, or turned a connection away",
        impact: Impact::Rejects,
        acts_on: Surface::Statements,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("error", "deadlock"), ("percent", "20")],
    };
    const RAMPS: &'static [&'static str] = &["percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let has_match = self.statements.pattern().is_some() || self.statements.writes().is_some();
        let own = match (self.error, &self.code, self.chosen().map(|(_, error, _)| error)) {
            (None, None, _) => {
                Some(("error", "the fault has no error to give", "add one, as in `error: deadlock`"))
            }
            (Some(_), Some(_), _) => {
                Some(("code", "the error is given in two ways", "keep `error` or `code`"))
            }
            (_, _, None) => Some((
                "code",
                "no database has a code of this form",
                "write a SQLSTATE such as `23505`, a MySQL number such as `1205`, or a Redis word such as `BUSY`",
            )),
            (_, _, Some(DatabaseError::TooManyConnections)) if has_match => {
                Some(("match", "this error meets new connections, and no statement", "remove `match`"))
            }
            (_, _, Some(DatabaseError::ReadOnly)) if self.statements.writes() == Some(false) => {
                Some(("match", "this error fails only writes", "remove `writes`"))
            }
            _ => None,
        };
        self.statements
            .check()
            .into_iter()
            .chain(own.map(|(key, message, help)| Problem::new(key, message, help)))
            .collect()
    }

    fn declare(&self) -> Declaration {
        let Statements { calls, .. } = &self.statements;
        let Some((name, error, protocols)) = self.chosen() else {
            return self.statements.declare(String::new(), 0.0);
        };
        let targets = match error {
            DatabaseError::TooManyConnections => calls.describe([Some("new connections".to_owned())]),
            error => self.statements.describe(error == DatabaseError::ReadOnly),
        };
        calls.proxy.declaration(
            Layer::Statements(protocols),
            format!("fail {targets} with {name}"),
            calls.percent(),
        )
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.statements.calls.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.statements.calls.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let (name, error, _) = self.chosen().ok_or(Error::failed("the fault has no error to give"))?;
        let unit = if error == DatabaseError::TooManyConnections { "new connection" } else { UNIT };
        let measure = self.statements.calls.measure_share("failed", unit, format!(" with {name}"));
        self.statements.arm(CallAction::Fail(error), measure, cx).await
    }
}
