// Requests to the studio. A refusal throws an Error whose message is meant for the user.

import { present } from "../dom.js";

const GONE =
  "The studio is not answering. If it has stopped, run “byhand studio” again: your runs are kept.";

// JSON allows half of a surrogate pair, and UTF-8 does not.
/** @param {object} values */
const encoded = (values) =>
  JSON.stringify(values, (_key, value) =>
    typeof value === "string" ? value.toWellFormed() : value,
  );

/** @param {string} address @param {BodyInit} body @param {AbortSignal} [signal] */
async function send(address, body, signal) {
  let response;
  try {
    response = await fetch(`api/${address}`, { method: "POST", body, signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error(GONE);
  }
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

/** @type {Post} */
export const post = async (path, values = {}, signal) =>
  (await send(path, encoded(values), signal)).json();

/** @param {string} path @param {File} file @returns {Promise<{ name: string }>} */
export async function upload(path, file) {
  const query = new URLSearchParams({ name: file.name });
  return (await send(`${path}?${query}`, file)).json();
}

// Hands the route's file to the browser.
/** @param {string} path @param {object} values */
export async function download(path, values) {
  const response = await send(path, encoded(values));
  const link = document.createElement("a");
  link.download = decodeURIComponent(
    present(response.headers.get("content-disposition")).split("''")[1],
  );
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// What the route yields, item by item.
/**
 * @param {string} path @param {object} values @param {AbortSignal} signal
 * @returns {AsyncGenerator<Begun | Answer>}
 */
export async function* stream(path, values, signal) {
  const response = await send(path, encoded(values), signal);
  const reader = present(response.body).pipeThrough(new TextDecoderStream()).getReader();
  let pending = ""; // the start of a line
  while (true) {
    const { value, done } = await reader.read().catch((error) => {
      throw signal?.aborted ? error : new Error(GONE);
    });
    if (done) return;
    const lines = (pending + value).split("\n");
    pending = lines.pop() ?? "";
    for (const item of lines.map((line) => JSON.parse(line))) {
      signal?.throwIfAborted();
      if (item.error) throw new Error(item.error);
      yield item;
    }
  }
}

// A `post` of which only the newest call ever settles, so a slow answer cannot replace a newer
// one. Make one for each thing on the page that answers are drawn into.
export function latest(request = post) {
  let newest = new AbortController();
  /** @type {Post} */
  const ask = (path, values = {}) => {
    newest.abort();
    newest = new AbortController();
    const { signal } = newest;
    return new Promise((resolve, reject) => {
      request(path, values, signal).then(
        (reply) => signal.aborted || resolve(reply),
        (error) => signal.aborted || reject(error),
      );
    });
  };
  return Object.assign(ask, { cancel: () => newest.abort() });
}
