// The overview's accounts: how many are in each state, the list with its filters, and those nearest their limit.

import { call, latestOnly } from "../common/client.js";
import { $, fill, html } from "../common/dom.js";
import { clockTime, count, plural, shortDate } from "../common/format.js";
import { failureAlert, offer, select, tile } from "../common/widgets.js";
import { STATES, accountLink } from "./parts.js";
import { filtersOf, linkTo, place } from "./place.js";
import { accountPager, accountTable, rowMeter } from "./rows.js";

/** @import { Census, Listing, Row, State } from "./types.js" */

/** @type {State[]} */
const FILTER_STATES = ["overage", "near", "exhausted", "suspended", "no_plan"];

/** @param {Census} census */
function censusTiles({ accounts, active, states }) {
  /** @param {State} state @param {string} note */
  function stateTile(state, note) {
    const [name, found] = [STATES[state][1], states[state] ?? 0];
    const link = html("a", { href: linkTo({ state, sort: "share" }), "aria-label": `${name}: list ${plural(found, "account")}` }, count(found));
    link.onclick = () => $("accounts").scrollIntoView();
    return tile(name, link, note);
  }
  return [
    tile("Accounts", count(accounts), `${count(active)} with usage`),
    stateTile("overage", "billed beyond their plan"),
    stateTile("near", `${100 * Number(document.body.dataset.nearLimit)}% or more used, some left`),
    stateTile("exhausted", "no scans left"),
  ];
}

/** @param {Row[]} rows */
function nearestList(rows) {
  /** @param {Row} row */
  function item(row) {
    const limit = row.effective_limit ?? 0;
    return html("li", html("div.heading", accountLink(row.account), html("span.number.muted", `${count(limit - row.used)} of ${count(limit)} left`)), rowMeter(row));
  }
  return [html("h2", "Nearest their limit"), rows.length > 0 ? html("ol.nearest", rows.map(item)) : html("p.empty", "No account is near its limit.")];
}

/** Takes over the parts of the overview that show accounts. Returns the function that reads them anew, by the address's filters. */
export function accountListing() {
  const ask = latestOnly(call);
  const state = select("state", "State", [["", "Any state"], ...FILTER_STATES.map((each) => [each, STATES[each][1]])]);
  const plan = select("plan", "Plan", [["", "Any plan"]]);
  const sort = select("sort", "Order", [["", "Most scans"], ["share", "Nearest limit"]]);
  const filters = html("div.filters", { role: "group", "aria-label": "Filters" }, state, plan, sort);
  const rows = html("div", { id: "rows" });
  const pager = accountPager((page) => (location.hash = linkTo({ ...place(), page: String(page) })));
  $("accounts").append(filters, rows, pager.element);

  /** @param {Listing} listing */
  function draw(listing) {
    const none = listing.census.accounts > 0 ? "No account matches." : ["No accounts yet. Create one with ", html("code", "caddy scanmeter account create ID --plan PLAN")];
    fill($("as-of"), `Each account in its present period, as of ${shortDate(listing.as_of)}, ${clockTime(listing.as_of)} UTC`);
    fill($("census"), censusTiles(listing.census));
    fill($("nearest"), nearestList(listing.nearest));
    fill(rows, listing.rows.length > 0 ? accountTable(listing.rows) : html("p.empty", none));
    offer(plan, [["", "Any plan"], ...listing.plans.map((name) => [name, name])]);
    plan.value = filtersOf(place()).plan;
    pager.show(listing);
  }

  async function refresh() {
    const wanted = filtersOf(place());
    [state.value, sort.value] = [wanted.state, wanted.sort];
    rows.ariaBusy = "true";
    let failed = false;
    try {
      draw(await ask({ view: "accounts", ...wanted }));
    } catch (failure) {
      failed = true;
      fill(rows, failureAlert(failure));
    }
    // Earlier figures must not pass for present ones.
    for (const part of [$("as-of"), $("census"), $("nearest"), pager.element]) part.hidden = failed;
    rows.ariaBusy = "false";
  }

  filters.onchange = () => {
    history.replaceState(null, "", linkTo({ state: state.value, plan: plan.value, sort: sort.value }));
    refresh();
  };
  return refresh;
}
