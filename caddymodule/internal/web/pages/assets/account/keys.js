// A period's usage by key.

import { latestOnly } from "../common/client.js";
import { fill, html } from "../common/dom.js";
import { periodName, plural, shortDate, windowName } from "../common/format.js";
import { failureAlert, foldAfter, offer, pill, select, table, theirs } from "../common/widgets.js";
import { SPLIT_COLUMNS, negativeNote, splitCells } from "./periods.js";

/** @import { Key, KeyUsage, Overview } from "./types.js" */

const KEYS_AT_FIRST = 5;

/** @param {Overview} overview */
export const keysById = (overview) => new Map(overview.keys.map((key) => [key.id, key]));

/** @param {Key} key @param {number} seconds The length of the rate's window. */
function describeKey(key, seconds) {
  const notes = [
    key.scans !== undefined && `at most ${plural(key.scans, "scan")} a period`,
    key.rate !== undefined && `${plural(key.rate, "request")} per ${windowName(seconds)}`,
    key.state === "active" && key.expires && `expires ${shortDate(key.expires)}`,
  ];
  const ended = (key.state === "revoked" && "Revoked") || (key.state === "expired" && "Expired");
  return [
    html("b", key.name ? theirs(key.name) : "Unnamed"), key.in_use && [" ", pill("", "This key")], ended && [" ", pill("plain", ended)],
    html("small", html("code", key.id), notes.map((note) => note && ` · ${note}`)),
    key.family && html("small", "Counted with ", html("code", key.family), ", which it replaces"),
  ];
}

/** @param {KeyUsage} usage @param {Overview} overview */
function keyTable({ keys, rest }, overview) {
  const known = keysById(overview);
  const rows = keys.map((row) => [describeKey(known.get(row.key_id) ?? { id: row.key_id, state: "unlisted" }, overview.usage.rate_window_seconds), ...splitCells(row)]);
  if (Object.values(rest).some(Boolean)) {
    rows.push([[html("b", "Not by key"), html("small", "Imported, carried over, granted afterwards, or not recorded for a key")], ...splitCells(rest)]);
  }
  if (rows.length === 0) return html("p.empty", "No key was charged in this period.");
  const list = table("figures", [["Key"], ...SPLIT_COLUMNS], rows);
  return [list, foldAfter([...list.tBodies[0].rows].slice(0, keys.length), KEYS_AT_FIRST), negativeNote([...keys, rest])];
}

/**
 * The card keeps its chosen period when it is shown a newer overview.
 * @param {(month: string) => Promise<KeyUsage>} fetchUsage
 */
export function keysCard(fetchUsage) {
  const ask = latestOnly(fetchUsage);
  const period = select("key-period", "Period of the usage by key", []);
  const rows = html("div");

  /** @param {Overview} overview */
  async function showPeriod(overview) {
    ask.cancel();
    rows.ariaBusy = "true";
    try {
      fill(rows, keyTable(period.value === overview.by_key.month ? overview.by_key : await ask(period.value), overview));
    } catch (failure) {
      fill(rows, failureAlert(failure));
    }
    rows.ariaBusy = "false";
  }

  return {
    element: html("section.card", { id: "by-key", "aria-label": "Usage by key" }, html("div.heading", html("h2", "Usage by key"), period), rows),
    /** @param {Overview} overview */
    show(overview) {
      offer(period, overview.periods.map(({ month, start, end }) => [month, periodName(start, end)]));
      period.onchange = () => showPeriod(overview);
      showPeriod(overview);
    },
  };
}
