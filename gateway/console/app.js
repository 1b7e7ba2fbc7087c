// The frame: which page and knowledge base the address names, and the way to the others.

import { call, forgetKey, storedKey } from "./api.js";
import { fill, h } from "./dom.js";
import exporting from "./export.js";
import gaps from "./gaps.js";
import history from "./history.js";
import { language, setLanguage, t } from "./language.js";
import playground from "./playground.js";
import queue from "./queue.js";
import thresholds from "./thresholds.js";
import { empty, failure, field, note, select } from "./widgets.js";

const PAGES = { playground, thresholds, history, gaps, queue, export: exporting };
const OVER_TIME = ["thresholds", "gaps", "export"];
const DAYS = ["1", "7", "30"];

let names = [];
let latest = 0;

function place() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return {
    page: Object.hasOwn(PAGES, given.page) ? given.page : "playground",
    kb: given.kb || (names[0] ?? ""),
    days: DAYS.includes(given.days) ? given.days : "7",
  };
}

const address = (changes) => `#${new URLSearchParams({ ...place(), ...changes })}`;
const go = (changes) => location.assign(address(changes));

function drawSidebar() {
  const { page, kb } = place();
  const choices = [...new Set([...names, kb])].map((name) => [name, name]);
  const entry = (name) =>
    h("a", { href: address({ page: name }), "aria-current": name === page && "page" }, t(name));
  const switchLanguage = () => {
    setLanguage(language === "en" ? "zh" : "en");
    show();
  };
  fill(
    document.querySelector("aside"),
    h("div.brand", h("img", { src: "console/logo.svg", alt: "" }), "Cragway"),
    kb !== "" && field(t("kb"), select("kb", choices, kb, (chosen) => go({ kb: chosen }))),
    h("nav", Object.keys(PAGES).map(entry)),
    h(
      "footer.row",
      h("button", { onclick: switchLanguage }, t("other.language")),
      storedKey() && h("button", { onclick: forgetKey }, t("key.forget")),
    ),
  );
}

/** Draws the page afresh, under a notice if one is given. */
async function show(notice = null) {
  const turn = ++latest;
  const { page, days } = place();
  const body = h("div.stack", note(t("loading")));
  const periods = DAYS.map((value) => [value, t(`days.${value}`)]);
  document.documentElement.lang = language === "zh" ? "zh-Hans" : language;
  document.title = `${t(page)} · Cragway`;
  drawSidebar();
  fill(
    document.querySelector("main"),
    h(
      "header.row.apart",
      h("div", h("h1", t(page)), note(t(`${page}.about`))),
      OVER_TIME.includes(page) && select("period", periods, days, (chosen) => go({ days: chosen })),
    ),
    notice,
    body,
  );
  try {
    names = (await call("kb")).knowledge_bases;
    if (turn !== latest) return;
    drawSidebar();
    const { kb } = place();
    const name = encodeURIComponent(kb);
    const context = {
      kb,
      days,
      decisions: `decisions/${name}`,
      policies: `policies/${name}`,
      reload: (message) => turn === latest && show(message),
    };
    fill(body, kb ? await PAGES[page](context) : empty("kb"));
  } catch (error) {
    fill(body, failure(error), h("div", h("button", { onclick: () => show() }, t("retry"))));
  }
}

addEventListener("hashchange", () => show());
show();
