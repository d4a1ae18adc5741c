// Who has been refused in the last hour, and why.

import { call, latestOnly } from "../common/client.js";
import { $, fill, html } from "../common/dom.js";
import { clockTime, count, plural } from "../common/format.js";
import { card, failureAlert, foldAfter, pill, table } from "../common/widgets.js";
import { accountLink } from "./parts.js";

/** @import { Refusals, Refused } from "./types.js" */

const REFUSALS_AT_FIRST = 5;
const REFUSALS_SCOPE = "In the last hour, by this node only.";

const CAUSES = new Map([
  ["unauthorized", "No valid key"],
  ["account_suspended", "Suspended"],
  ["forbidden", "Not allowed for the key"],
  ["maintenance", "Maintenance"],
  ["rate_limited", "Over the rate limit"],
  ["quota_exhausted", "No scans left"],
  ["insufficient_scans", "Cost more than was left"],
  ["feature_not_in_plan", "Feature not in the plan"],
  ["queue_full", "Queue full"],
  ["not_found", "Not found"],
  ["conflict", "Conflict"],
  ["idempotency_key_reused", "Idempotency key reused"],
  ["invalid_request", "Invalid request"],
  ["invalid_upload", "Invalid upload"],
  ["unsupported_media_type", "File type not accepted"],
  ["payload_too_large", "Upload too large"],
  ["request_timeout", "Upload too slow"],
  ["service_unavailable", "Service unavailable"],
  ["upstream_error", "Backend failed"],
  ["upstream_timeout", "Backend timed out"],
  ["upstream_unreadable", "Backend's answer unreadable"],
]);

/** @param {Refused} refused */
function causeOf({ code, status, shadowed, detail }) {
  return [
    html("span", CAUSES.get(code) ?? code, " ", html("code.muted", `${status} ${code}`), shadowed && [" ", pill("plain", "Served in shadow mode")]),
    detail && html("small", detail),
  ];
}

/** Says what the list leaves out. @param {Refusals} refusals */
function refusalsLeftOut({ unlisted, complete }) {
  const notes = [unlisted > 0 && `Not listed: ${plural(unlisted, "rarer refusal")}. `, !complete && "So many were refused that the node has forgotten some."];
  return notes.some(Boolean) && html("p.hint", notes);
}

/** @param {Refusals} refusals */
function refusalsTable(refusals) {
  if (refusals.total === 0) return html("p.empty", "No request was refused.");
  /** @param {Refused} refused */
  const cells = (refused) => [refused.account ? accountLink(refused.account) : html("span.muted", "Not identified"), causeOf(refused), count(refused.count), clockTime(refused.last_at)];
  const list = table("refusals", [["Who"], ["Why"], ["Requests", "number"], ["Last, UTC", "number"]], refusals.kinds.map(cells));
  return [list, foldAfter(list.tBodies[0].rows, REFUSALS_AT_FIRST), refusalsLeftOut(refusals)];
}

/** Takes over the overview's card of refusals. Returns the function that reads them anew. */
export function refusalsCard() {
  const ask = latestOnly(call);
  const list = html("div");
  fill($("refusals"), html("div.heading", html("h2", "Refused"), html("span.hint", REFUSALS_SCOPE)), list);
  return async () => fill(list, await ask({ view: "refusals" }).then(refusalsTable, failureAlert));
}

/** One account's refusals, which its list of requests lacks. It is null if there are none. @param {Refusals} refusals */
export function ownRefusalsCard(refusals) {
  if (refusals.total === 0) return null;
  /** @param {Refused} refused */
  const item = (refused) => html("li", causeOf(refused), html("small", `${plural(refused.count, "request")}, the last at ${clockTime(refused.last_at)} UTC`));
  return card("own-refusals", "Refused", html("p.hint", REFUSALS_SCOPE), html("ul.items", refusals.kinds.map(item)), refusalsLeftOut(refusals));
}
