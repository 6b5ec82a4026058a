// Watches a run's page in Chromium. It tells each step on stderr, and prints what the page ends on.
const { chromium } = require("playwright-core");

const points = (page) =>
  page.evaluate(() => parseInt(document.querySelector("svg.chart")?.getAttribute("aria-label") ?? "0", 10));

async function morePoints(page) {
  const wanted = (await points(page)) + 2;
  await page.locator(".verdict.running").waitFor();
  const deadline = Date.now() + 60_000;
  while ((await points(page)) < wanted) {
    if (Date.now() > deadline) throw new Error(`no ${wanted} points were drawn`);
    await page.waitForTimeout(50);
  }
}

(async () => {
  const [url, password] = process.argv.slice(2);
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
  const page = await browser.newPage({ httpCredentials: { username: "", password }, viewport: { width: 360, height: 700 } });
  page.setDefaultTimeout(60_000);
  const elsewhere = [];
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || elsewhere.push(request.url()));

  await page.goto(url);
  await page.evaluate(() => (window.neverReloaded = true));
  await morePoints(page);
  const strokes = await page.locator("path.line-0").first().getAttribute("d");
  const running = await page.locator("main").innerText();
  console.error("drawing");
  await page.locator("#offline").waitFor();
  console.error("offline");
  await page.locator("#offline").waitFor({ state: "hidden" });
  await morePoints(page);
  console.error("resumed");
  await page.locator(".verdict:not(.running)").waitFor();
  const ended = await page.evaluate(() => ({
    word: document.querySelector(".word").lastChild.textContent,
    name: document.querySelector(".scenario").textContent,
    title: document.title,
    injected: document.querySelectorAll("main img, main script").length,
    neverReloaded: window.neverReloaded,
    overflows: document.documentElement.scrollWidth > window.innerWidth,
  }));
  console.log(JSON.stringify({ ...ended, strokes, running, elsewhere }));
  await browser.close();
})();
