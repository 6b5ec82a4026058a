// Drives one tab of Chromium or Firefox. Each line of stdin is a call, and each line of stdout is its answer.
const { execFileSync } = require("node:child_process");
const readline = require("node:readline");
const puppeteer = require("puppeteer-core");

const PATIENCE_MS = 90_000;
const DESKTOP = { width: 1100, height: 800 };
const PHONE = { width: 360, height: 700 };

const onPath = (program) => execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();

function launch(engine, isDark) {
  const common = { acceptInsecureCerts: true, defaultViewport: DESKTOP, timeout: PATIENCE_MS };
  if (engine === "firefox") {
    const extraPrefsFirefox = { "layout.css.prefers-color-scheme.content-override": isDark ? 0 : 1 };
    return puppeteer.launch({ ...common, browser: "firefox", executablePath: onPath("firefox-esr"), extraPrefsFirefox });
  }
  const args = ["--disable-gpu", `--blink-settings=preferredColorScheme=${isDark ? 0 : 1}`];
  if (process.getuid() === 0) {
    args.push("--no-sandbox");
  }
  return puppeteer.launch({ ...common, executablePath: onPath("chromium"), args });
}

async function main([engine, scheme]) {
  const browser = await launch(engine, scheme === "dark");
  const page = await browser.newPage();
  page.setDefaultTimeout(PATIENCE_MS);
  const requests = [];
  const errors = [];
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => errors.push(error.message));
  let cover;

  // The point that lies at these shares of an element's width and height.
  const pointOf = (selector, across, down) =>
    page.$eval(
      selector,
      (element, across, down) => {
        element.scrollIntoView({ block: "center" });
        const box = element.getBoundingClientRect();
        return [box.x + box.width * across, box.y + box.height * down].map(Math.round);
      },
      across,
      down,
    );

  const calls = {
    open: async (url) => (await page.goto(url))?.status(),
    evaluate: (expression) => page.evaluate(expression),
    logIn: (password) => page.authenticate({ username: "anyone", password }),
    phone: () => page.setViewport(PHONE),
    desktop: () => page.setViewport(DESKTOP),
    click: (selector) => page.click(selector),
    hover: async (...place) => page.mouse.move(...(await pointOf(...place))),
    tap: async (...place) => page.touchscreen.tap(...(await pointOf(...place))),
    press: (key) => page.keyboard.press(key),
    hide: async () => {
      cover = await browser.newPage();
      await cover.bringToFront();
    },
    show: async () => {
      await page.bringToFront();
      await cover.close();
    },
    screenshot: async (path) => void (await page.screenshot({ path, fullPage: true })),
    requests: () => requests,
    errors: () => errors,
  };

  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, ...args] = JSON.parse(line);
    try {
      console.log(JSON.stringify({ value: await calls[name](...args) }));
    } catch (error) {
      console.log(JSON.stringify({ error: error.message }));
    }
  }
  await browser.close();
}

main(process.argv.slice(2));
