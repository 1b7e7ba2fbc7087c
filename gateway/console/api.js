// Calls to the gateway, and the key that they carry.

import { h } from "./dom.js";
import { t } from "./language.js";
import { dialog, failure, field, note } from "./widgets.js";

const STORED = "cragway.key";
let prompting = null; // Calls that are refused together share one prompt.

export const storedKey = () => sessionStorage.getItem(STORED);

export function forgetKey() {
  sessionStorage.removeItem(STORED);
  location.reload(); // Which also drops whatever that key had read.
}

async function promptForKey(refused) {
  sessionStorage.removeItem(STORED);
  const pattern = String.raw`\s*[!-~]+\s*`; // What a header can carry.
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern });
  const body = [
    refused && failure({ message: t("key.refused") }),
    field(t("key"), input),
    note(t("key.hint")),
  ];
  if (!(await dialog(t("key.title"), body, t("continue")))) throw new Error(t("key.needed"));
  sessionStorage.setItem(STORED, input.value.trim());
}

/** The successful response. `path` is under /v1. */
export async function send(path, method = "GET", body = undefined) {
  const key = storedKey();
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const options = { method, headers, body: JSON.stringify(body), cache: "no-store" };
  const reply = await fetch(`v1/${path}`, options).catch(() => {
    throw new Error(t("unreachable"));
  });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    if (key === storedKey()) prompting ??= promptForKey(key !== null).finally(() => (prompting = null));
    await prompting;
    return send(path, method, body);
  }
  const { error } = await reply.json().catch(() => ({})); // A proxy's error is no JSON.
  const message = t("failed", reply.status, error?.message ?? reply.statusText);
  throw new Error(error?.code === "conflict" ? t("conflict") : message);
}

export const call = async (...request) => (await send(...request)).json();
