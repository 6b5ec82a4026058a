//! Clients in several languages, run by an ordinary user against real PostgreSQL, Redis and an HTTPS server.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use super::{dependency, one_fault};
use crate::databases::servers::{NOBODY, postgres_program};
use crate::support::{BINARY, Sandbox, Signal, Started, free_address, signal, wait_until};

// Each client asks PostgreSQL for TLS, pings Redis and gets a page, and fails unless all three answer.
const BLOCKING: &str = r#"
import os, socket, urllib.request
for name, question in [("PG", b"\0\0\0\x08\x04\xd2\x16\x2f"), ("REDIS", b"*1\r\n$4\r\nPING\r\n")]:
    client = socket.create_connection(tuple(os.environ[name].split(":"))); client.sendall(question); assert client.recv(9)
urllib.request.urlopen(os.environ["PAGE"])
"#;
const ASYNCIO: &str = r#"
import asyncio, os
async def ask(address, question, **tls):
    reader, writer = await asyncio.open_connection(*address.split(":"), **tls); writer.write(question)
    answer = await reader.read(12); assert answer; return answer
async def main():
    *_, page = await asyncio.gather(ask(os.environ["PG"], b"\0\0\0\x08\x04\xd2\x16\x2f"), ask(os.environ["REDIS"], b"*1\r\n$4\r\nPING\r\n"),
        ask(os.environ["PAGE"].split("/")[2], b"GET /page HTTP/1.1\r\nHost: a\r\n\r\n", ssl=True))
    assert page.endswith(b"200")
asyncio.run(main())
"#;
const NODE: &str = r#"
const ask = (address, question) => new Promise((done, fail) => {
  const [host, port] = address.split(":"), client = require("net").connect(port, host);
  client.on("error", fail).on("end", fail).once("data", () => done(client.destroy())).write(question);
});
Promise.all([ask(process.env.PG, Buffer.from("0000000804d2162f", "hex")), ask(process.env.REDIS, "*1\r\n$4\r\nPING\r\n"), fetch(process.env.PAGE)])
  .then((answers) => process.exit(answers[2].ok ? 0 : 1));
"#;
const JAVA: &str = r#"
import java.net.*; import java.net.http.*;
public class Client {
  static void ask(String address, byte[] question) throws Exception {
    try (Socket client = new Socket(address.split(":")[0], Integer.parseInt(address.split(":")[1]))) {
      client.getOutputStream().write(question);
      if (client.getInputStream().read() < 0) System.exit(1);
    }
  }
  public static void main(String[] args) throws Exception {
    ask(System.getenv("PG"), new byte[] {0, 0, 0, 8, 4, (byte) 0xd2, 0x16, 0x2f});
    ask(System.getenv("REDIS"), "*1\r\n$4\r\nPING\r\n".getBytes());
    HttpRequest request = HttpRequest.newBuilder(URI.create(System.getenv("PAGE"))).build();
    System.exit(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.discarding()).statusCode() == 200 ? 0 : 1);
  }
}
"#;
const GO: &str = r#"
package main
import ("net"; "net/http"; "os")
func ask(address, question string) {
	client, err := net.Dial("tcp", address)
	if err != nil { panic(err) }
	client.Write([]byte(question))
	if _, err := client.Read(make([]byte, 9)); err != nil { panic(err) }
}
func main() {
	ask(os.Getenv("PG"), "\x00\x00\x00\x08\x04\xd2\x16\x2f")
	ask(os.Getenv("REDIS"), "*1\r\n$4\r\nPING\r\n")
	if answer, err := http.Get(os.Getenv("PAGE")); err != nil || answer.StatusCode != 200 { os.Exit(1) }
}
"#;
const TOOLS: &str = r#"psql -XAtc 'select 1' "postgresql://test@$PG/postgres" && redis-cli -u "redis://$REDIS" ping && curl -sSf "$PAGE""#;

fn as_user(sandbox: &Sandbox, program: &str, args: &[&str]) -> Started {
    let mut command = sandbox.command(program);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY).env("HOME", sandbox.path(""));
    }
    sandbox.start_command(command.args(args))
}

fn nginx(sandbox: &Sandbox, name: &str, server: &str) -> [String; 4] {
    let folders: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|each| format!("{each}_temp_path .;"))
        .concat();
    let settings = format!(
        "daemon off; pid {name}.pid; error_log stderr; events {{}} http {{ access_log off; {folders} server {{ {server} }} }}"
    );
    sandbox.write(name, settings);
    ["-p".into(), sandbox.path("").display().to_string(), "-c".into(), name.into()]
}

#[test]
#[ignore = "needs PostgreSQL, Redis, nginx, Python, Node, Java and Go"]
fn each_client_is_mapped_refused_and_decrypted() {
    let [postgres, redis, https, front] = [(); 4].map(|()| free_address());
    let [(pg_host, pg_port), (redis_host, redis_port), (https_host, _)] =
        [&postgres, &redis, &https].map(|each| each.split_once(':').unwrap());
    let mut sandbox = Sandbox::new()
        .with_env("PG", &postgres)
        .with_env("REDIS", &redis)
        .with_env("PAGE", &format!("https://{https}/page"));
    let ca = sandbox.path("ca.pem").display().to_string();
    for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
        sandbox = sandbox.with_env(name, &ca);
    }
    let files = [
        ("blocking.py", BLOCKING),
        ("with_asyncio.py", ASYNCIO),
        ("client.js", NODE),
        ("Client.java", JAVA),
        ("client.go", GO),
        ("tools.sh", TOOLS),
    ];
    files.iter().for_each(|(name, text)| sandbox.write(name, text));
    sandbox.sh(&format!(
        "cp {BINARY} squall; javac Client.java; CGO_ENABLED=0 go build client.go
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.pem
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=page -keyout key.pem -out cert.pem -CA ca.pem \
           -CAkey ca.key -addext subjectAltName=IP:{https_host} -addext basicConstraints=CA:FALSE
         keytool -importcert -noprompt -file ca.pem -storetype JKS -keystore ca.jks -storepass public; chmod a+r key.pem"
    ));
    fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    let start =
        |program: &str, line: &str| as_user(&sandbox, program, &line.split_whitespace().collect::<Vec<_>>());
    start(&postgres_program("initdb"), "-D db -U test -A trust --no-sync --no-locale").finish().exits(0);
    sandbox.write("db/pg_hba.conf", "host all all 127.0.0.0/8 trust\n");
    let mut database = start(
        &postgres_program("postgres"),
        &format!("-D db -h {pg_host} -p {pg_port} -k {} -F", sandbox.path("").display()),
    );
    database.wait_for_notice("ready to accept connections");
    let _redis =
        start("redis-server", &format!("--bind {redis_host} --port {redis_port} --protected-mode no"));
    let tls = format!(
        "listen {https} ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem; return 200;"
    );
    let _https = start("nginx", &nginx(&sandbox, "https.conf", &tls).join(" "));
    wait_until("the servers listen", || {
        [&redis, &https].iter().all(|address| TcpStream::connect(address).is_ok())
    });
    let squall = |line: String| start("./squall", &line).finish();

    sandbox.write("refuse.yaml", one_fault(&postgres, "tcp.refuse", ""));
    sandbox.write("503.yaml", one_fault(&https, "http.status-inject", "code: 503"));
    let python = "/usr/bin/python3";
    for client in [
        &format!("{python} blocking.py"),
        &format!("{python} with_asyncio.py"),
        "node client.js",
        "java Client",
        "./client",
        "sh tools.sh",
    ] {
        // Only Java does not learn of the upstream's CA from the environment.
        let trusting = client.replace("java", "java -Djavax.net.ssl.trustStore=ca.jks");
        let map = squall(format!("map --output json -- {trusting}")).exits(0).json();
        for (address, protocol) in [(&postgres, "postgres"), (&redis, "redis"), (&https, "tls")] {
            assert_eq!(dependency(&map, "address", address)["protocol"], protocol, "{client}");
        }
        assert_eq!(map["complete"], true, "{client}: {map:#}");
        squall(format!("run refuse.yaml -- {trusting}")).exits(3).says("refused 1 of 1");

        let map = squall(format!("map --decrypt --output json -- {client}")).exits(0).json();
        assert_eq!(dependency(&map, "address", &https)["routes"][0]["path"], "/page", "{client}");
        squall(format!("run 503.yaml --decrypt -- {client}")).exits(3).says("landed");
        squall(format!("run 503.yaml -- {trusting}")).exits(4).says("add `decrypt: true`");
    }
    // Squall must not make a program trust an upstream that it would have rejected.
    let distrusting = format!(
        "env -u SSL_CERT_FILE -u CURL_CA_BUNDLE -u NODE_EXTRA_CA_CERTS ./squall map --decrypt -- curl -sf https://{https}/"
    );
    start("env", &distrusting).finish().exits(3).says("unknown CA");

    let proxying = nginx(
        &sandbox,
        "front.conf",
        &format!("listen {front}; location / {{ proxy_pass https://{https}; }}"),
    );
    let line =
        format!("explore --budget 2 --output json --url http://{front}/ -- nginx {}", proxying.join(" "));
    assert_eq!(squall(line).exits(3).json()["dependencies"][0]["grade"], "hard");

    signal(database.process.pid(), Signal::INT);
    database.finish().exits(0);
}
