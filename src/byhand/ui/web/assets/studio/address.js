// Where the user is, kept in the address so that reload and Back work: #tab?model=dog&text=…

import { queryOf } from "../dom.js";

/** @returns {Place} */
export function place(hash = location.hash) {
  const [, tab, query] = hash.match(/^#?([a-z]*).?(.*)$/s) ?? [];
  return { ...Object.fromEntries(new URLSearchParams(query)), tab };
}

/** @param {Changes} place */
export function addressOf({ tab, ...values }) {
  const query = queryOf(values);
  return query.size ? `#${tab}?${query}` : `#${tab}`;
}

// Go to another place. Back returns.
/** @param {Changes} to */
export function go(to) {
  location.hash = addressOf(to);
}

// Record changes to this place that the page shows already.
/** @param {Changes} changes */
export function amend(changes) {
  history.replaceState(history.state, "", addressOf({ ...place(), ...changes }));
}
