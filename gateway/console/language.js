// The chosen language, and numbers and times in it.

import en from "./en.js";
import zh from "./zh.js";

const STORED = "cragway.language";
const PHRASES = { en, zh };

export let language =
  [localStorage.getItem(STORED), ...navigator.languages.map((tag) => tag.split("-")[0])].find(
    (code) => Object.hasOwn(PHRASES, code),
  ) ?? "en";

export function setLanguage(code) {
  language = code;
  localStorage.setItem(STORED, code);
}

/** The phrase, with `{0}`, `{1}`… filled in. */
export const t = (key, ...values) =>
  (PHRASES[language][key] ?? key).replace(/\{(\d)\}/g, (_, place) => values[place]);

export const count = (number) => number.toLocaleString(language);

export const percent = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;

/** Rounded down, so that a confidence never seems to reach a threshold that it missed. */
export const probability = (value) =>
  (Math.floor(value * 1000 + 1e-9) / 1000).toFixed(3).replace(/0$/, "");

/** From Unix seconds or ISO 8601. */
export const time = (when) =>
  new Date(typeof when === "number" ? when * 1000 : when).toLocaleString(language, {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
