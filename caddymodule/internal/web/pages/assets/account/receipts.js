// A table of receipts, each of which says how a request ended.

import { html } from "../common/dom.js";
import { clockTime, count, plural, shortDate } from "../common/format.js";
import { pill, table, theirs } from "../common/widgets.js";

/** @import { Content } from "../common/dom.js" */
/** @import { Tone } from "../common/widgets.js" */
/** @import { Key, Receipt } from "./types.js" */

/** @type {Record<Receipt["outcome"], [Tone, string]>} */
export const OUTCOMES = { charged: ["good", "Charged"], free: ["plain", "Free"], pending: ["", "In progress"], refunded: ["warn", "Refunded"] };

const REASONS = new Map([
  ["success", ""],
  ["in_progress", ""],
  ["not_a_success", "Did not succeed"],
  ["backend_status", "Answered with an error"],
  ["upstream_unreadable", "Answer could not be checked"],
  ["upstream_error", "Connection failed"],
  ["upstream_timeout", "Timed out"],
  ["payload_too_large", "Upload too large"],
  ["request_timeout", "Upload too slow"],
  ["invalid_request", "Upload could not be read"],
  ["service_unavailable", "Service unavailable"],
  ["insufficient_scans", "Cost more than was left"],
  ["client_left", "Client disconnected"],
  ["node_lost", "Interrupted"],
  ["no_route", "Job could not run"],
  ["cancelled", "Cancelled"],
  ["answer_withheld", "Answer not delivered"],
  ["queue_full", "No turn in time"],
  ["backend_busy", "Service stayed busy"],
  ["task_failed", "Task failed"],
  ["task_expired", "Result not fetched in time"],
  ["task_replaced", "Task lost"],
]);

/** @param {Receipt} receipt */
function outcomeCell(receipt) {
  const reason = REASONS.get(receipt.reason) ?? receipt.reason; // a refund's is the operator's own
  const broken = `Not delivered: ${plural(receipt.bytes_sent ?? 0, "byte")} sent`;
  const delivery = "delivered" in receipt && (receipt.delivered ? "Delivered on a later try" : broken);
  const refund = Boolean(receipt.refunded_scans) && `${plural(receipt.refunded_scans ?? 0, "scan")} given back`;
  return [pill(...OUTCOMES[receipt.outcome]), [reason, refund, delivery].map((note) => note && html("small", theirs(note)))];
}

/**
 * @param {Receipt[]} receipts
 * @param {Map<string, Key>} keys
 * @param {(receipt: Receipt) => Content} [action] Adds a control under a receipt's outcome.
 */
export function receiptTable(receipts, keys, action) {
  /** @param {Receipt} receipt */
  const row = (receipt) => [
    [`${shortDate(receipt.admitted_at)}, ${clockTime(receipt.admitted_at)}`, receipt.key_id && html("small", theirs(keys.get(receipt.key_id)?.name || receipt.key_id))],
    [html("code", receipt.request_id), receipt.client_request_id && html("small", theirs(receipt.client_request_id))],
    [outcomeCell(receipt), action?.(receipt)],
    receipt.outcome === "pending" ? "–" : count(receipt.scans),
  ];
  return table("receipts", [["Time (UTC) and key", "date"], ["Request"], ["Outcome"], ["Scans", "number"]], receipts.map(row));
}
