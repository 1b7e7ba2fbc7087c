// The decision log as a spreadsheet, with a look at its newest rows.

import { call, send } from "./api.js";
import { fill, h } from "./dom.js";
import { probability, t, time } from "./language.js";
import { attempt, badge, card, empty, note, select, table, warning } from "./widgets.js";

const SHOWN = 15;
const KEEP_FILE_MS = 60_000; // The browser reads it some time after the click.
let only = "all";

export default async function exporting({ kb, decisions, days, reload }) {
  const filter = `days=${days}${only === "all" ? "" : `&only=${only}`}`;
  const newest = await call(`${decisions}?${filter}&limit=${SHOWN}`);
  const messages = h("div");

  // A plain link could not carry the key.
  async function download() {
    const reply = await send(`${decisions}/export.csv?${filter}`);
    const href = URL.createObjectURL(await reply.blob());
    h("a", { href, download: `${kb}-decisions.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
    if (reply.headers.get("X-Truncated") === "true") fill(messages, warning(t("export.truncated")));
  }

  const onclick = () => attempt([button], messages, download);
  const button = h("button.primary", { onclick, disabled: newest.length === 0 }, t("download"));
  const kinds = ["all", "gaps", "labelled"].map((kind) => [kind, t(`only.${kind}`)]);
  const choose = (kind) => {
    only = kind;
    reload();
  };
  const headings = ["time", "question", "route", "confidence", "verdict", "label"];
  return [
    card(
      null,
      h("div.row", select("only", kinds, only, choose), button, note(t("export.hint"))),
      messages,
    ),
    newest.length > 0 ? card(t("newest"), table(headings, newest.map(row))) : empty("export"),
  ];
}

const row = ({ trail, detail, queue, volunteered }) => [
  h("time", time(trail.time)),
  detail.question ?? t("no.text"),
  t(trail.routes.at(-1)),
  trail.confidence === null ? "—" : probability(trail.confidence),
  badge(trail.verdict),
  (queue && t("from.queue")) ?? (volunteered && t("volunteered")) ?? "—",
];
