// What proposed values would have done to the logged traffic.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { count, percent, probability, t } from "./language.js";
import { badge, card, failure, note, table, warning } from "./widgets.js";

const ROWS = ["correct", "ambiguous", "incorrect", "abstained", "web"];
const FLIPS = 5;
const PAUSE_MS = 150;

export function whatIf({ decisions, days }) {
  const body = h("div.stack.what-if", { "aria-live": "polite" });
  let wanted = null;
  let running = false;

  /** One replay at a time, of the newest values, however fast a threshold is dragged. */
  async function show(values) {
    wanted = values;
    if (running) return;
    body.ariaBusy = running = true;
    for (let sent; sent !== wanted; ) {
      sent = wanted;
      const asked = call(`${decisions}/what-if?days=${days}`, "POST", { values: sent, flips: FLIPS });
      fill(body, await asked.then(report, failure));
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
    body.ariaBusy = running = false;
  }

  return { node: card(t("whatif"), body), show };
}

function report({ decisions, before, after, flipped, flips, unknown, notes }) {
  if (decisions === 0) return note(t("whatif.empty"));
  const share = (number) => [count(number), " ", h("span.note", `(${percent(number, decisions)})`)];
  const row = (kind) => {
    const change = after[kind] - before[kind];
    const signed = change === 0 ? "" : `${change > 0 ? "+" : "−"}${count(Math.abs(change))}`;
    return [h(`span.key.${kind}`, t(kind)), share(before[kind]), share(after[kind]), h("b", signed)];
  };
  const doubts = Object.entries(unknown).map(([doubt, number]) => t(`doubt.${doubt}`, count(number)));
  return [
    table(["verdict", "logged", "proposed", "change"], ROWS.map(row)),
    h("strong", t("flipped", count(flipped), count(decisions))),
    flips.length > 0 && h("ul.flips", flips.map(flip)),
    // The server's notes start with the doubts, in English.
    [...doubts, ...notes.slice(doubts.length)].map(warning),
  ];
}

const flip = ({ question, confidence, before, after }) =>
  h(
    "li",
    h("span.grow", question ?? t("no.text")),
    h("span.note", probability(confidence ?? 0)),
    badge(before),
    "→",
    badge(after),
  );
