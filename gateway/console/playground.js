// Ask a question, and see how it was decided.

import { call } from "./api.js";
import { gauge } from "./charts.js";
import { fill, h } from "./dom.js";
import { percent, probability, t } from "./language.js";
import { attempt, badge, card, empty, note, passage, warning } from "./widgets.js";

const MAX_QUESTION_CHARS = 4000;
const lastAsked = new Map(); // By knowledge base, to ask again after a change of policy.

export default function playground({ kb }) {
  const last = lastAsked.get(kb);
  const input = h("input.grow", {
    value: last?.question,
    required: true,
    maxlength: MAX_QUESTION_CHARS,
    placeholder: t("ask.placeholder", kb),
    "aria-label": t("question"),
  });
  const button = h("button.primary", t("ask"));
  const output = h("div.stack", { "aria-live": "polite" }, last ? report(last) : empty("playground"));
  const ask = (event) => {
    event.preventDefault();
    attempt([button], output, async () => {
      fill(output, note(t("loading")));
      const query = { question: input.value, kb };
      const [explained, routing] = await Promise.all([
        call("explain", "POST", query),
        call("route", "POST", query),
      ]);
      lastAsked.set(kb, { ...query, ...explained, routing });
      fill(output, report(lastAsked.get(kb)));
    });
  };
  return [h("form.card.row", { onsubmit: ask }, input, button), output];
}

function report({ kb, question, result, strips, routing }) {
  const fact = (name, value) => h("div", h("dt", t(name)), h("dd", value));
  const odds = Object.entries(routing.probabilities).map(
    ([route, share]) => `${t(route)} ${percent(share, 1)}`,
  );
  return [
    h(
      "section.card.result",
      h("div.row.apart", h("h2", question), badge(result.verdict)),
      h("p.answer.text", result.answer),
      result.degraded.length > 0 && warning(t("degraded", result.degraded.join(", "))),
      h(
        "dl.facts",
        fact("outcome", t(result.reason ?? result.outcome)),
        result.confidence !== null && fact("confidence", probability(result.confidence)),
        fact("route", t(result.route)),
        fact("classifier", odds.join(" · ")),
        fact("version", result.policy[kb]),
        fact("llm.calls", result.usage.llm_calls),
      ),
    ),
    result.steps.length > 0 && card(t("steps"), h("ol.steps", result.steps.map(step))),
    result.evidence.length > 0
      ? card(
          t("evidence"),
          note(t("strips.hint")),
          result.evidence.map((item, place) => passage(item, strips[place].map(strip))),
        )
      : result.considered.length > 0 && card(t("considered"), note(result.considered.join(" · "))),
  ];
}

const strip = ({ text, kept }) => h(kept ? "mark" : "del", text);

const step = (taken) =>
  h(
    "li",
    h(
      "div",
      h("p", h("strong", t("hop", taken.hop)), " ", taken.query),
      note(`${taken.source} · ${taken.ms} ms → ${t(`then.${taken.action}`)}`),
    ),
    gauge(taken.confidence, ...taken.thresholds),
    badge(taken.verdict),
  );
