// What people asked and the documents did not answer.

import { call } from "./api.js";
import { h } from "./dom.js";
import { count, t, time } from "./language.js";
import { card, empty, note, table } from "./widgets.js";

const TOPICS = 50;

export default async function gaps({ decisions, days }) {
  const found = await call(`${decisions}/gaps?days=${days}&limit=${TOPICS}`);
  if (found.unanswered === 0) return empty("gaps");
  const row = (gap) => [
    [
      h("strong", gap.topic),
      gap.questions.filter((question) => question !== gap.topic).map((other) => note(other)),
    ],
    h("div.meter", h("i", { "--size": gap.count / found.gaps[0].count }), count(gap.count)),
    count(gap.unsure),
    gap.nearest ?? "—",
    h("time", time(gap.last)),
  ];
  return card(
    t("gaps.count", count(found.unanswered)),
    found.ungrouped > 0 && note(t("gaps.ungrouped", count(found.ungrouped))),
    table(["topic", "asked", "partly", "nearest", "last.asked"], found.gaps.map(row)),
  );
}
