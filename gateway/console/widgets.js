// Pieces that several pages use.

import { fill, h, link } from "./dom.js";
import { t } from "./language.js";

export const card = (title, ...body) => h("section.card", title && h("h2", title), body);

export const badge = (verdict) => h(`span.badge.${verdict ?? "direct"}`, t(verdict ?? "direct"));

export const note = (...text) => h("p.note", text);

export const warning = (text) => h("p.notice.ambiguous", text);

export const success = (text) => h("p.notice.correct", { role: "status" }, text);

export const failure = (error) => h("p.notice.incorrect", { role: "alert" }, error.message);

export const empty = (name) =>
  h("div.card.empty", h("h2", t(`${name}.empty`)), note(t(`${name}.empty.hint`)));

export const field = (label, control) => h("label.field", h("span", label), control);

export const table = (headings, rows) =>
  h(
    "div.scroll",
    h(
      "table",
      h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, t(heading))))),
      h("tbody", rows.map((cells) => h("tr", cells.map((cell) => h("td", cell))))),
    ),
  );

/** `options` are pairs of a value and its label. */
export function select(name, options, chosen, onChoose) {
  const items = options.map(([value, label]) =>
    h("option", { value, selected: value === chosen }, label),
  );
  return h("select", { name, "aria-label": t(name), onchange: (e) => onChoose(e.target.value) }, items);
}

/** Runs `work` with the controls off, so that it cannot be sent twice, and shows any failure. */
export async function attempt(controls, messages, work) {
  fill(messages);
  for (const control of controls) control.disabled = true;
  try {
    await work();
  } catch (error) {
    fill(messages, failure(error));
  } finally {
    for (const control of controls) control.disabled = false;
  }
}

/** Resolves to whether the person confirmed. */
export function dialog(title, body, confirmation) {
  return new Promise((resolve) => {
    const submit = (event) => {
      event.preventDefault();
      box.close("confirmed");
    };
    const closed = () => {
      box.remove();
      resolve(box.returnValue === "confirmed");
    };
    const buttons = h(
      "div.row.end",
      h("button", { type: "button", onclick: () => box.close() }, t("cancel")),
      h("button.primary", confirmation),
    );
    const form = h("form.stack", { onsubmit: submit }, h("h2", title), body, buttons);
    const box = h("dialog", { onclose: closed, "aria-label": title }, form);
    document.body.append(box);
    box.showModal();
  });
}

export const passage = (evidence, text = evidence.text) =>
  h(
    "article.passage",
    h(
      "header.row",
      h("span.number", evidence.n),
      h("strong", link(evidence.url, evidence.title || evidence.document)),
      h("span.note", `${evidence.kb ?? t("web")} · ${evidence.document}`),
    ),
    h("p.text", text),
  );
