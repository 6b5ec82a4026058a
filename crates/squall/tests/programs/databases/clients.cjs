// `clients.cjs DRIVER HOST PORT` puts one Node driver through its paces, and prints all that it got.
const [driver, host, port] = process.argv.slice(2);
const login = { host, port: Number(port), user: "test", password: "secret" };
const show = (value) => console.log(JSON.stringify(value));
const outcome = (promise) => promise.catch((error) => [error.code, error.message]);

async function pg() {
  for (const ssl of [false, { rejectUnauthorized: false }]) {
    const client = new (require("pg").Client)({ ...login, database: "postgres", ssl });
    await client.connect();
    for (const query of [
      "begin; select 1 as a; select 2 as b",
      { name: "twice", text: "select $1::int * 2 as n", values: [4] },
      { name: "twice", text: "select $1::int * 2 as n", values: [5] },
      { text: "select generate_series(1, 25) as n", rows: 10 },
      { text: "select 1 / $1::int", values: [0] },
      "select 1",
      "commit",
    ]) {
      show(await outcome(client.query(query).then((result) => [result].flat().map((each) => [each.command, each.rows]))));
    }
    await client.end();
  }
}

async function mysql2() {
  for (const extra of [{}, { ssl: { rejectUnauthorized: false } }]) {
    const client = await require("mysql2/promise").createConnection({ ...login, database: "test", multipleStatements: true, ...extra });
    show((await client.query("select 1 as a; do 2; select 3 as b"))[0]);
    for (const n of [4, 5]) show((await client.execute("select ? * 2 as n, null as z", [n]))[0]);
    show(await outcome(client.execute("select * from nowhere where a = ?", [1])));
    await client.changeUser({ ...login, database: "test" });
    await client.ping();
    show((await client.query("select seq from seq_1_to_300"))[0]);
    await client.end();
  }
}

async function ioredis() {
  const Redis = require("ioredis");
  const [client, listener] = [0, 1].map(() => new Redis({ host, port: login.port }));
  // ioredis hangs if a subscription gets ahead of its own check that the server is ready.
  await Promise.all([client, listener].map((each) => require("events").once(each, "ready")));
  await client.flushall();
  await listener.subscribe("news", "more");
  const heard = new Promise((resolve) => listener.on("message", (...message) => resolve(message)));
  show(await client.pipeline().set("a", 1).incr("a").lpush("a", 1).get("a").exec());
  show(await client.multi().incr("a").hset("h", "k", "v").hgetall("h").exec());
  show(await client.eval("return {KEYS[1], {1, 2}}", 1, "a"));
  show([await client.publish("news", "hello"), await heard, await listener.ping()]);
  await Promise.all([client.quit(), listener.quit()]);
}

({ pg, mysql2, ioredis })[driver]();
