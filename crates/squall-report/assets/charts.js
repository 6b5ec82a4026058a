// Shows a chart's readings under the pointer, under a finger, or by keyboard. `chart/readings.rs` describes them.
//
// A served page redraws `main` while its run goes on. So every listener is on the document, and nothing is added
// inside `main`.

/**
 * @typedef {{ name: string, text: string, y: string, isBad: boolean }} Figure
 * @typedef {{ share: number, when: string, figures: Figure[] }} Reading
 */

const HINT = "The arrow keys move along the chart.";
/** The space between the cursor and the tooltip, and between the tooltip and the window's edge, in pixels. */
const GAP = 10;

const overlay = document.body.appendChild(element("div", "reading"));
overlay.setAttribute("aria-hidden", "true");
const announcer = document.body.appendChild(element("div", "announcer"));
announcer.setAttribute("aria-live", "polite");

/** @type {{ chart: Element, share: number } | undefined} */
let shown;

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {Event} event */
function chartOf(event) {
  return event.target instanceof Element ? event.target.closest(".chart[tabindex]") : null;
}

/**
 * @param {Element} chart
 * @returns {Reading[]}
 */
function readingsOf(chart) {
  const table = chart.querySelector(".readings")?.textContent ?? "";
  const [names, ...rows] = table.split("\n").map((row) => row.split("\t"));
  return rows.map(([percent, when, ...cells]) => ({
    share: parseFloat(percent) / 100,
    when,
    figures: cells.flatMap((cell, place) => {
      const parts = /^(\d*)([ !])(.*)$/s.exec(cell);
      return parts ? [{ name: names[place], y: parts[1], isBad: parts[2] === "!", text: parts[3] }] : [];
    }),
  }));
}

/**
 * The index of the reading that is nearest to a share of the chart's width.
 * @param {Reading[]} readings
 * @param {number} share
 */
function nearest(readings, share) {
  const distances = readings.map((reading) => Math.abs(reading.share - share));
  return distances.indexOf(Math.min(...distances));
}

/**
 * Puts an element of the overlay at a point of the window.
 * @param {HTMLElement} part
 * @param {number} x
 * @param {number} y
 */
function put(part, x, y) {
  part.style.left = `${x + scrollX}px`;
  part.style.top = `${y + scrollY}px`;
}

/**
 * @param {Element} chart
 * @param {Reading | undefined} reading
 */
function show(chart, reading) {
  const box = chart.querySelector(".drawing")?.getBoundingClientRect();
  if (!reading || !box) {
    return hide();
  }
  shown = { chart, share: reading.share };
  const x = box.left + box.width * reading.share;
  const cursor = element("div", "cursor");
  cursor.style.height = `${box.height}px`;
  put(cursor, x, box.top);
  const dots = reading.figures.filter((figure) => figure.y !== "").map((figure) => {
    const dot = element("div", figure.isBad ? "dot bad" : "dot neutral");
    put(dot, x, box.top + Number(figure.y));
    return dot;
  });
  const lines = reading.figures.map(({ name, text, isBad }) =>
    element("div", "", element("span", "quiet", name), " ", element("span", isBad ? "alarm" : "", text)),
  );
  const tooltip = element("div", "tooltip", element("strong", "", reading.when), ...lines);
  overlay.replaceChildren(cursor, ...dots, tooltip);

  // The tooltip goes beside the cursor. Where neither side has room, as on a phone, it goes above the drawing.
  const { width, height } = tooltip.getBoundingClientRect();
  const rightmost = document.documentElement.clientWidth - GAP - width;
  const beside = [x + GAP, x - GAP - width].find((left) => left >= GAP && left <= rightmost);
  const left = beside ?? Math.max(GAP, Math.min(x - width / 2, rightmost));
  put(tooltip, left, Math.max(GAP, beside === undefined ? box.top - height : box.top));
}

function hide() {
  shown = undefined;
  overlay.replaceChildren();
}

/**
 * @param {Element} chart
 * @param {number} share
 */
function showNearest(chart, share) {
  const readings = readingsOf(chart);
  show(chart, readings[nearest(readings, share)]);
}

/** @param {Reading} reading */
function inWords({ when, figures }) {
  return `${when}: ${figures.map(({ name, text }) => `${name} ${text}`).join("; ")}.`;
}

/** @param {PointerEvent} event */
function point(event) {
  const chart = chartOf(event);
  if (chart) {
    const box = chart.getBoundingClientRect();
    showNearest(chart, (event.clientX - box.left) / box.width);
  } else if (event.type === "pointerdown" || !shown?.chart.matches(":focus-visible")) {
    hide();
  }
}

function refresh() {
  if (shown?.chart.isConnected) {
    showNearest(shown.chart, shown.share);
  } else {
    hide();
  }
}

document.addEventListener("pointerdown", point);
document.addEventListener("pointermove", point);

document.addEventListener("focusin", (event) => {
  const chart = chartOf(event);
  const first = chart?.matches(":focus-visible") && readingsOf(chart)[0];
  if (chart && first) {
    show(chart, first);
    announcer.textContent = `${inWords(first)} ${HINT}`;
  }
});

// A press on another chart shows its reading before the focus moves there.
document.addEventListener("focusout", (event) => {
  if (chartOf(event) === shown?.chart) {
    hide();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    return hide();
  }
  const chart = chartOf(event);
  if (!chart || event.altKey || event.ctrlKey || event.metaKey) {
    return;
  }
  const readings = readingsOf(chart);
  const current = shown?.chart === chart ? nearest(readings, shown.share) : -1;
  const leap = Math.ceil(readings.length / 10);
  const wanted = new Map([
    ["ArrowLeft", current - 1],
    ["ArrowRight", current + 1],
    ["PageUp", current - leap],
    ["PageDown", current + leap],
    ["Home", 0],
    ["End", Infinity],
  ]).get(event.key);
  if (wanted !== undefined && readings.length > 0) {
    event.preventDefault();
    const reading = readings[Math.max(0, Math.min(wanted, readings.length - 1))];
    show(chart, reading);
    announcer.textContent = inWords(reading);
  }
});

addEventListener("resize", refresh);
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
new MutationObserver(refresh).observe(main, { subtree: true, childList: true, characterData: true });
