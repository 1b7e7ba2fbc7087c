// Who changed the policy, and going back.

import { call } from "./api.js";
import { h } from "./dom.js";
import { t, time } from "./language.js";
import { attempt, dialog, empty, note, success, warning } from "./widgets.js";

const ACTIONS = {
  set: "action.set",
  apply: "action.apply",
  "as first found": "action.found",
  "edited directly": "action.edited",
};

const lines = (changes) => h("pre", changes.join("\n").replaceAll(" -> ", " → "));

function action(name) {
  const [, target] = name.match(/^rollback to (\d+)$/) ?? [];
  return target ? t("action.rollback", target) : t(ACTIONS[name] ?? name);
}

export default async function history({ kb, policies, reload }) {
  // The version is read first, so a change while this loads fails a rollback and is not lost.
  const stored = await call("policies");
  const { version, error } = Object.hasOwn(stored, kb) ? stored[kb] : await call(policies);
  const revisions = await call(`${policies}/history`);
  if (revisions.length === 1 && revisions[0].text === null) return empty("history");

  async function rollBack({ number, text }) {
    const { changes } = await call(`${policies}/diff`, "POST", { text: text ?? "" });
    const effect = changes.length > 0 ? lines(changes) : note(t("rollback.same"));
    if (!(await dialog(t("rollback.title", number), effect, t("rollback.confirm")))) return;
    const edit = await call(`${policies}/rollback`, "POST", { to: number, if_version: version });
    reload(success(t("rolled.back", number, edit.version)));
  }

  function entry(revision, place) {
    const { number, who, when, changes, text } = revision;
    const messages = h("div");
    const onclick = () => attempt([button], messages, () => rollBack(revision));
    const button = h("button", { onclick }, t("rollback"));
    return h(
      "section.card.revision",
      h(
        "div.row",
        h("span.number", number),
        h("h2", action(revision.action)),
        h("span.note.grow", [who, when && time(when)].filter(Boolean).join(" · ")),
        place === 0 ? h("span.badge.direct", `${t("current")} · ${t("version")} ${version}`) : button,
      ),
      changes.length > 0 && lines(changes),
      text === null
        ? note(t("inherited"))
        : h("details", h("summary", t("policy.text")), h("pre", text)),
      messages,
    );
  }

  return [error !== "" && warning(t("policy.invalid", error)), revisions.map(entry)];
}
