// Recent traffic, and trying other thresholds on it before applying them.

import { call } from "./api.js";
import { sum, total, verdictMix } from "./charts.js";
import { fill, h } from "./dom.js";
import { histogram } from "./histogram.js";
import { t } from "./language.js";
import { whatIf } from "./whatif.js";
import { attempt, card, empty, note, success, warning } from "./widgets.js";

const ROUTES = ["single", "multi"];
const NAMES = ["correct", "incorrect"];
const HOURS = { 1: 1, 7: 6, 30: 24 };
const BINS = 50;

const alike = ({ single, multi }) => NAMES.every((name) => single[name] === multi[name]);

export default async function thresholds(context) {
  const { decisions, policies, days } = context;
  const [mix, confidences, inForce] = await Promise.all([
    call(`${decisions}/mix?days=${days}&hours=${HOURS[days]}`),
    call(`${decisions}/histogram?days=${days}&bins=${BINS}`),
    call(policies),
  ]);
  const traffic = sum(mix.periods.map(total)) > 0;
  return [
    inForce.error !== "" && warning(t("policy.invalid", inForce.error)),
    mix.truncated && warning(t("truncated")),
    traffic ? card(t("mix"), verdictMix(mix.periods)) : empty("thresholds"),
    editor(context, confidences, inForce.policy.routes),
  ];
}

function editor(context, { histogram: { edges, counts }, thresholds: current, version }, routes) {
  const masked = ROUTES.some((route) => NAMES.some((name) => routes[route].thresholds[name] !== null));
  const tuned = ROUTES.some((route) => routes[route].tuned.evaluator);
  const preview = whatIf(context);
  const [tabs, chart, pending, messages] = [h("div.tabs"), h("div"), h("code.grow"), h("div")];
  const reset = h("button", { onclick: start }, t("reset"));
  const apply = h("button.primary", { onclick: save }, t("apply"));
  const buttons = h("fieldset.row", reset, apply);
  let draft;

  /** The plain thresholds serve both routes, unless a route's own would mask them. */
  const plain = () => !masked && alike(draft);

  function changes() {
    const values = {};
    for (const route of ROUTES) {
      for (const name of NAMES.filter((each) => draft[route][each] !== current[route][each])) {
        values[`${plain() ? "" : `routes.${route}.`}thresholds.${name}`] = draft[route][name];
      }
    }
    return values;
  }

  function update() {
    const values = changes();
    const lines = Object.entries(values).map(([path, value]) => `${path} = ${value}`);
    pending.textContent = lines.join("\n");
    apply.disabled = reset.disabled = lines.length === 0;
    tabs.firstChild.disabled = !plain();
    preview.show(values);
  }

  function choose(scope) {
    const chosen = scope === "both" ? ROUTES : [scope];
    const heights = counts.single.map((_, bin) => sum(chosen.map((route) => counts[route][bin])));
    const moved = (pair) => {
      for (const route of chosen) draft[route] = pair;
      update();
    };
    for (const tab of tabs.children) tab.ariaPressed = tab.value === scope;
    fill(chart, histogram(edges, heights, draft[chosen[0]], moved));
  }

  function start() {
    draft = { ...current };
    choose(plain() ? "both" : "single");
    update();
  }

  function save() {
    attempt([buttons], messages, async () => {
      const edit = await call(context.policies, "PATCH", { values: changes(), if_version: version });
      context.reload(success(t("applied", edit.version, edit.changes.join("; "))));
    });
  }

  const tab = (value) => h("button", { value, onclick: () => choose(value) }, t(value));
  fill(tabs, ["both", ...ROUTES].map(tab));
  start();
  return h(
    "div.split",
    h(
      "section.card",
      h("div.row.apart", h("h2", t("histogram")), tabs),
      note(t(masked ? "histogram.masked" : "histogram.hint")),
      chart,
      tuned && warning(t("histogram.tuned")),
      h("div.row", h("span.note", `${t("version")} ${version}`), pending, buttons),
      messages,
    ),
    preview.node,
  );
}
