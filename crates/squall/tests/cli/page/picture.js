// Measures the drawing of the dependency map that is shown, and gives what is wrong with it.
(() => {
  const shown = [...document.querySelectorAll("svg.picture")].filter((each) => each.getBoundingClientRect().width > 0);
  if (shown.length !== 1) {
    return [`${shown.length} drawings are shown`];
  }
  const [picture] = shown;
  const problems = [];
  const boxOf = (element) => element.getBoundingClientRect();
  const overlap = (one, other, slack) =>
    Math.min(one.right, other.right) - Math.max(one.left, other.left) > slack &&
    Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top) > slack;
  const holds = (outer, inner) =>
    inner.left >= outer.left && inner.right <= outer.right && inner.top >= outer.top && inner.bottom <= outer.bottom;

  const scale = boxOf(picture).width / picture.viewBox.baseVal.width;
  const texts = [...picture.querySelectorAll("text")].map((text) => ({ text, box: boxOf(text) }));
  const pins = [...picture.querySelectorAll("circle")].map((pin) => ({ pin, box: boxOf(pin) }));
  for (const [place, { text, box }] of texts.entries()) {
    const report = (what) => problems.push(`"${text.textContent}" ${what}`);
    if (parseFloat(getComputedStyle(text).fontSize) * scale < 11) {
      report("is too small");
    }
    if (!holds(boxOf(text.closest(".node")?.querySelector(".box") ?? picture), box)) {
      report("is cut, or sticks out of its card");
    }
    // The boxes of two lines include their leading, so they may touch.
    for (const other of texts.slice(0, place).filter((other) => overlap(box, other.box, 3))) {
      report(`overlaps "${other.text.textContent}"`);
    }
    if (pins.some((each) => each.pin.parentNode !== text.parentNode && overlap(box, each.box, 3))) {
      report("lies under a mark");
    }
  }

  const cards = [...picture.querySelectorAll(".box")].map(boxOf);
  for (const wire of picture.querySelectorAll(".wires .wire, .trunk")) {
    for (let length = 4; length < wire.getTotalLength(); length += 8) {
      const { x, y } = wire.getPointAtLength(length).matrixTransform(wire.getScreenCTM());
      if (cards.some((card) => x > card.left + 2 && x < card.right - 2 && y > card.top + 2 && y < card.bottom - 2)) {
        problems.push(`the line ${wire.getAttribute("d")} passes behind a card`);
        break;
      }
    }
  }
  return problems;
})();
