// Keeps the page current. The server draws every frame, with people's text escaped; this only swaps it in.

const RETRY_MS = 1000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const offline = /** @type {HTMLElement} */ (document.querySelector("#offline"));

/** @type {EventSource | undefined} */
let frames;
let hasEnded = false;

/** @param {MessageEvent<string>} frame */
function show(frame) {
  main.innerHTML = frame.data;
  offline.hidden = true;
}

// Each connection begins with a whole frame, so nothing is missed while there is none.
function follow() {
  frames?.close();
  // A browser allows few connections to one server, so a hidden tab gives up its own.
  if (hasEnded || document.hidden) {
    return;
  }
  const source = new EventSource(location.origin + location.pathname + location.search);
  frames = source;
  source.addEventListener("frame", show);
  source.addEventListener("final", (frame) => {
    hasEnded = true;
    source.close();
    show(frame);
  });
  // By itself, a browser does not try again after an error status.
  source.addEventListener("error", () => {
    source.close();
    offline.hidden = false;
    setTimeout(follow, RETRY_MS);
  });
}

document.addEventListener("visibilitychange", follow);
follow();
