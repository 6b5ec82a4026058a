//! Database servers of a test's own, set up as Debian sets them up.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::support::{Sandbox, Signal, Started, free_address, try_signal, wait_until};

pub(crate) const NOBODY: u32 = 65534;

/// The path of a PostgreSQL server program, which Debian keeps off `PATH`.
pub(crate) fn postgres_program(name: &str) -> String {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found =
        versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists()).max();
    found.unwrap_or(PathBuf::from(name)).display().to_string()
}

/// Starts a program with the words of `line`, as an ordinary user, since no database server runs as root.
fn as_owner(sandbox: &Sandbox, program: &str, line: &str) -> Started {
    let mut command = sandbox.command("setpriv");
    if rustix::process::geteuid().is_root() {
        fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}"), "--clear-groups".to_owned()]);
    }
    sandbox.start_command(command.arg(program).args(line.split_whitespace()))
}

/// Writes `NAME.key` and a self-signed `NAME.crt`, and gives the folder that they are in.
fn certificate(sandbox: &Sandbox, name: &str) -> String {
    let line =
        format!("req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout {name}.key -out {name}.crt");
    as_owner(sandbox, "openssl", &line).finish().exits(0);
    sandbox.path("").display().to_string()
}

/// A server with TLS and SCRAM, whose user `test` has the password `secret`. Its database `template1` also demands
/// `pg.crt` as a client certificate.
pub(crate) struct Postgres {
    pub(crate) address: String,
    server: Started,
}

impl Postgres {
    pub(crate) fn start(sandbox: &Sandbox) -> Self {
        Self::start_at(sandbox, free_address())
    }

    pub(crate) fn start_at(sandbox: &Sandbox, address: String) -> Self {
        let (host, port) = address.split_once(':').unwrap();
        sandbox.write("password", "secret");
        let folder = certificate(sandbox, "pg");
        let line = "-D db -U test -A scram-sha-256 --pwfile password --no-sync --no-locale -E UTF8";
        as_owner(sandbox, &postgres_program("initdb"), line).finish().exits(0);
        let rules = "hostssl template1 all all scram-sha-256 clientcert=verify-ca\nhost template1 all all reject\n\
                     hostnossl all strict all reject\nhost all all all scram-sha-256\n";
        sandbox.write("db/pg_hba.conf", rules);
        let settings = format!(
            "-D db -h {host} -p {port} -F -l -c unix_socket_directories= -c ssl_cert_file={folder}/pg.crt \
             -c ssl_key_file={folder}/pg.key -c ssl_ca_file={folder}/pg.crt \
             -c max_connections=30 -c deadlock_timeout=50ms"
        );
        let mut server = as_owner(sandbox, &postgres_program("postgres"), &settings);
        server.wait_for_notice("ready to accept connections");
        Self { address, server }
    }
}

impl Drop for Postgres {
    /// An orderly stop also frees its shared memory.
    fn drop(&mut self) {
        try_signal(self.server.process.pid(), Signal::INT);
        self.server.process.wait();
    }
}

/// A server that offers TLS. Its users `admin` and `test` have the password `secret`, and `test` has only the database
/// `test`. Its user `certified` needs `my.crt` as a client certificate.
pub(crate) fn mariadb(sandbox: &Sandbox) -> (String, Started) {
    let address = free_address();
    let (host, port) = address.split_once(':').unwrap();
    let folder = certificate(sandbox, "my");
    sandbox.write(
        "init.sql",
        "CREATE DATABASE test;\nCREATE USER admin IDENTIFIED BY 'secret', test IDENTIFIED BY 'secret';\n\
         GRANT ALL ON *.* TO admin;\nGRANT ALL ON test.* TO test;\nCREATE USER certified REQUIRE X509;\n",
    );
    let common = format!(
        "--no-defaults --datadir={folder}/my --tmpdir={folder} --innodb-log-file-size=4M --skip-name-resolve"
    );
    as_owner(sandbox, "mariadb-install-db", &format!("{common} --skip-test-db")).finish().exits(0);
    let settings = format!(
        "{common} --bind-address={host} --port={port} --socket={folder}/my.sock --init-file={folder}/init.sql \
         --ssl-cert={folder}/my.crt --ssl-key={folder}/my.key --ssl-ca={folder}/my.crt \
         --max-connections=20 --max-allowed-packet=64M \
         --innodb-flush-log-at-trx-commit=0"
    );
    let mut server = as_owner(sandbox, "/usr/sbin/mariadbd", &settings);
    server.wait_for_notice("ready for connections");
    (address, server)
}

pub(crate) fn redis(sandbox: &Sandbox) -> (String, Started) {
    let address = free_address();
    let (host, port) = address.split_once(':').unwrap();
    let flags = [
        "--bind",
        host,
        "--port",
        port,
        "--save",
        "",
        "--protected-mode",
        "no",
        "--enable-debug-command",
        "yes",
    ];
    let server = sandbox.start_command(sandbox.command("redis-server").args(flags));
    wait_until("Redis listens", || TcpStream::connect(&address).is_ok());
    (address, server)
}
