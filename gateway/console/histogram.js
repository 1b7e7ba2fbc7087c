// The confidence histogram, with two thresholds that a pointer or the keyboard can move.

import { axis } from "./charts.js";
import { h } from "./dom.js";
import { count, probability, t } from "./language.js";

const KEYS = {
  ArrowLeft: -0.01,
  ArrowDown: -0.01,
  ArrowRight: 0.01,
  ArrowUp: 0.01,
  PageDown: -0.1,
  PageUp: 0.1,
  Home: -1,
  End: 1,
};

/** `onMove` gets each new `{correct, incorrect}`. The two never cross. */
export function histogram(edges, counts, initial, onMove) {
  const pair = { ...initial };
  const tallest = Math.max(1, ...counts);
  const range = (name) => (name === "correct" ? [pair.incorrect, 1] : [0, pair.correct]);
  const bars = counts.map((number, bin) => {
    const title = `${probability(edges[bin])}–${probability(edges[bin + 1])}: ${count(number)}`;
    return h("div.column", { title }, h("i", { "--size": number / tallest }));
  });
  const handles = { incorrect: handle("incorrect"), correct: handle("correct") };
  const plot = h("div.plot.zones", h("span.peak", count(tallest)), bars, Object.values(handles));

  function handle(name) {
    const node = h(
      `div.handle.${name}`,
      { role: "slider", tabindex: 0, "aria-label": t(`threshold.${name}`) },
      h("b"),
    );
    let grip = 0; // From the line to the pointer, so that taking hold moves nothing.
    const share = ({ clientX }) => {
      const { left, width } = plot.getBoundingClientRect();
      return (clientX - left) / width;
    };
    node.addEventListener("pointerdown", (event) => {
      grip = share(event) - pair[name];
      node.setPointerCapture(event.pointerId);
    });
    node.addEventListener("pointermove", (event) => {
      if (node.hasPointerCapture(event.pointerId)) move(name, share(event) - grip);
    });
    node.addEventListener("keydown", (event) => {
      if (!(event.key in KEYS)) return;
      event.preventDefault();
      move(name, pair[name] + KEYS[event.key]);
    });
    return node;
  }

  function move(name, wanted) {
    const [least, most] = range(name);
    const value = Math.min(most, Math.max(least, Math.round(wanted * 100) / 100));
    if (value === pair[name]) return;
    pair[name] = value;
    draw();
    onMove({ ...pair });
  }

  function draw() {
    for (const [name, node] of Object.entries(handles)) {
      plot.style.setProperty(`--${name}`, pair[name]);
      [node.ariaValueMin, node.ariaValueMax] = range(name);
      node.ariaValueNow = pair[name];
      node.firstChild.textContent = t(name === "correct" ? "from" : "below", probability(pair[name]));
    }
    bars.forEach((bar, bin) => {
      const middle = (edges[bin] + edges[bin + 1]) / 2;
      const lower = middle < pair.incorrect ? "incorrect" : "ambiguous";
      bar.firstChild.className = middle >= pair.correct ? "correct" : lower;
    });
  }

  draw();
  return h("div.histogram", plot, axis([0, 0.25, 0.5, 0.75, 1].map(probability)));
}
