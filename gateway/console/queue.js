// Labelling a random sample. There is no skipping, and no confidence on show to sway the label.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { count, t } from "./language.js";
import { attempt, card, empty, failure, field, note, passage } from "./widgets.js";

export default async function queue({ decisions }) {
  const view = h("div.stack");
  const labelled = new Set();

  async function next(previous) {
    const [decision] = await call(`${decisions}/queue?limit=1`);
    const back = () => fill(view, form(previous));
    fill(
      view,
      decision ? form(decision) : empty("queue"),
      previous &&
        h(
          "div.row",
          h("span.note", { role: "status" }, t("labelled.count", count(labelled.size))),
          h("button", { onclick: back }, t("relabel")),
        ),
    );
  }

  function form(decision) {
    const { question, evidence, nearest } = decision.detail;
    const given = evidence.length > 0;
    const [answer, gold] = [h("input", { maxlength: 1000 }), h("input", { maxlength: 1000 })];
    const typed = (input) => [input.value.trim()].filter(Boolean);
    const messages = h("div");
    const save = async (supported, answerable) => {
      const where = answerable ? { answers: typed(answer), gold: typed(gold) } : {};
      const label = { supported: given ? supported : null, answerable, ...where };
      await call(`${decisions}/queue/${decision.trail.id}`, "PUT", label);
      labelled.add(decision.trail.id);
      await next(decision).catch((error) => fill(view, failure(error)));
    };
    const choice = (selector, name, ...label) =>
      h(selector, { onclick: () => attempt([choices], messages, () => save(...label)) }, t(name));
    const choices = h(
      "fieldset.row",
      given && choice("button.correct", "label.supported", true, true),
      choice("button.ambiguous", given ? "label.elsewhere" : "label.answerable", false, true),
      choice("button.incorrect", "label.unanswerable", false, false),
    );
    return [
      card(
        t("question"),
        h("p.answer.text", question),
        given ? evidence.map((item) => passage(item)) : note(t("label.abstained", nearest ?? "—")),
      ),
      card(
        t("label.title"),
        h("div.split", field(t("label.answer"), answer), field(t("label.gold"), gold)),
        choices,
        messages,
      ),
    ];
  }

  await next(null);
  return view;
}
