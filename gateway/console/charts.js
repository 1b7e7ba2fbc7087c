// Charts that are only looked at. Sizes reach the style sheet as shares of one.

import { h } from "./dom.js";
import { count, probability, t, time } from "./language.js";

const KINDS = ["correct", "ambiguous", "incorrect", "direct"];

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export const total = (period) => sum(KINDS.map((kind) => period[kind]));

export const axis = (labels) => h("div.axis", labels.map((label) => h("span", label)));

/** One confidence against the thresholds that judged it. */
export function gauge(confidence, correct, incorrect) {
  const [at, high, low] = [confidence, correct, incorrect].map(probability);
  return h(
    "div.gauge",
    h(
      "div.zones",
      { "--correct": correct, "--incorrect": incorrect },
      h("span.needle", { "--at": confidence }, h("b", at)),
    ),
    axis([t("below", low), t("from", high)]),
  );
}

export function verdictMix(periods) {
  const tallest = Math.max(1, ...periods.map(total));
  const column = (period) => {
    const counts = [...KINDS, "web"].map((kind) => `${t(kind)} ${count(period[kind])}`);
    const parts = KINDS.map((kind) => h(`i.${kind}`, { "--size": period[kind] / tallest }));
    return h("div.column", { title: [time(period.start), ...counts].join("\n") }, parts);
  };
  const key = (kind) =>
    h(`span.key.${kind}`, t(kind), h("b", count(sum(periods.map((period) => period[kind])))));
  const ticks = [0, Math.floor(periods.length / 2), -1].map((place) => periods.at(place).start);
  return [
    h("div.row", KINDS.map(key)),
    h(
      "div.plot.short",
      { role: "img", "aria-label": t("mix") },
      h("span.peak", count(tallest)),
      periods.map(column),
    ),
    axis(ticks.map(time)),
  ];
}
