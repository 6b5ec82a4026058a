// Keeps the page current. The server draws every frame, with people's text escaped; this only patches it in.
//
// A frame tells this script what it needs in attributes:
// - `data-title` is the tab's title, and `data-offline-title` is the title while the server cannot be reached.
// - `data-offline` is what an element says in place of a claim about the present, while the server cannot be reached.
// - `data-stays-connected` keeps the connection of a hidden tab, because the server would not have the frames later.
// - `data-next` is the path of the run that the same command makes next.

import { adopt, patch } from "./patch.js";

const RETRY_MS = 1000;
const HIDDEN_REFRESH_MS = 10_000;
/** How long a connection may be silent before it counts as lost. The server sends something every few seconds. */
const SILENCE_MS = 12_000;
/** How often the next run is asked for, since its command may have been ended. */
const TRIES_FOR_NEXT_RUN = 30;
/** The elements that say how something stands now. */
const CLAIMS = `[data-offline], .pill.running, .running .pill, .running .answer, li.running > .quiet,
  #standing.running .word`;
/** The symbols that say that something is running. */
const SIGNS = "a.running, .running > .sign";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const offline = /** @type {HTMLElement} */ (document.querySelector("#offline"));
const here = () => location.pathname + location.search;

/**
 * The latest frame of each path that this tab has followed. Earlier runs stay readable when their server has gone.
 * @type {Map<string, DocumentFragment>}
 */
const frames = new Map([[here(), parse(main.innerHTML)]]);
/** @type {string | undefined} The path whose frames are wanted, until the last has come. */
let followed = here();
/** @type {{ path: string, triesLeft: number } | undefined} The run that has ended, until the next one shows. */
let ended;
/** @type {EventSource | undefined} */
let source;
let timer = 0;
let isLost = false;

/** @param {string} html */
function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * @param {ParentNode | undefined} frame
 * @param {string} name
 */
const noted = (frame, name) => frame?.querySelector(`[data-${name}]`)?.getAttribute(`data-${name}`) ?? undefined;

function draw() {
  const frame = /** @type {DocumentFragment} */ (frames.get(here())?.cloneNode(true));
  const isOutdated = isLost && followed === here();
  for (const claim of isOutdated ? frame.querySelectorAll(`${CLAIMS}, ${SIGNS}`) : []) {
    claim.textContent = claim.getAttribute("data-offline") ?? (claim.matches(SIGNS) ? "?" : "unknown");
    claim.removeAttribute("title");
  }
  for (const link of frame.querySelectorAll("a[hidden]")) {
    link.toggleAttribute("hidden", !frames.has(link.getAttribute("href") ?? ""));
  }
  const title = (isOutdated && noted(frame, "offline-title")) || noted(frame, "title");
  document.title = title ? `${title} · Squall` : document.title;
  document.body.classList.toggle("outdated", isOutdated);
  offline.hidden = !isOutdated;
  patch(main, frame);
}

/**
 * @param {() => void} action
 * @param {number} milliseconds
 */
function schedule(action, milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(action, milliseconds);
}

/**
 * @param {string} path
 * @param {MessageEvent<string>} event
 */
function receive(path, { type, data }) {
  const frame = parse(data);
  // Until the next run begins, its page only says that it is missing.
  if (ended && !frame.querySelector("#run")) {
    return lose();
  }
  frames.set(path, frame);
  if (ended?.path === here()) {
    history.pushState(null, "", path);
  }
  ended = undefined;
  isLost = false;
  draw();
  schedule(lose, SILENCE_MS);
  if (type === "final") {
    followed = noted(frame, "next");
    ended = followed ? { path, triesLeft: TRIES_FOR_NEXT_RUN } : undefined;
    follow();
  } else if (document.hidden && noted(frame, "stays-connected") === undefined) {
    // A browser allows few connections to one server, so a hidden tab only looks in now and then.
    source?.close();
    schedule(follow, HIDDEN_REFRESH_MS);
  }
}

// By itself, a browser does not try again after an error status.
function lose() {
  source?.close();
  if (ended && --ended.triesLeft === 0) {
    followed = undefined;
  }
  isLost = true;
  draw();
  schedule(follow, RETRY_MS);
}

// Each connection begins with a whole frame, so nothing is missed while there is none.
function follow() {
  source?.close();
  clearTimeout(timer);
  const path = followed;
  if (path === undefined) {
    return;
  }
  source = new EventSource(location.origin + path);
  source.addEventListener("frame", (event) => receive(path, event));
  source.addEventListener("final", (event) => receive(path, event));
  source.addEventListener("alive", () => schedule(lose, SILENCE_MS));
  source.addEventListener("error", lose);
  schedule(lose, SILENCE_MS);
}

main.addEventListener("click", (event) => {
  const path = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (path && path !== here() && frames.has(path) && !opensElsewhere) {
    event.preventDefault();
    history.pushState(null, "", path);
    draw();
  }
});
addEventListener("popstate", () => (frames.has(here()) ? draw() : location.reload()));
document.addEventListener("visibilitychange", () => {
  if (noted(frames.get(followed ?? ""), "stays-connected") === undefined) {
    follow();
  }
});
adopt(main);
follow();
