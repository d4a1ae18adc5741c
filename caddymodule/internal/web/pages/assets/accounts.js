// The console's ranking of accounts, and its view of one.

const STATES = new Map([
  ["near", ["warn", "Near limit"]],
  ["overage", ["warn", "In overage"]],
  ["exhausted", ["bad", "Used up"]],
  ["suspended", ["plain", "Suspended"]],
  ["no_plan", ["bad", "Plan missing"]],
]);

const statePill = (state) => STATES.has(state) && pill(...STATES.get(state));
const accountLink = (id) => html("a", { href: linkTo({ ...place(), account: id }) }, theirs(id));
const facts = (pairs) => html("dl.facts", pairs.filter(Boolean).map(([name, value]) => html("div", html("dt", name), html("dd", value))));

function accountRow(row) {
  const limit = row.effective_limit;
  return [
    accountLink(row.account),
    theirs(row.plan),
    [count(row.used), limit !== null && html("span.muted", ` / ${count(limit)}`)],
    limit === null ? row.state !== "no_plan" && html("span.hint", "No limit") : html("div.share", meter(row), html("span.number", percent(row.used, limit))),
    statePill(row.state),
  ];
}

function totalTiles({ totals }) {
  const listed = (state) => html("a", { href: linkTo({ state, sort: "share" }), "aria-label": `List ${plural(totals[state], "account")}: ${STATES.get(state)[1]}` }, count(totals[state]));
  return [
    tile("Scans", count(totals.scans), "this month, plus trials"),
    tile("Accounts", count(totals.accounts), `${count(totals.active)} with usage`),
    tile("Near their limit", listed("near"), `${100 * NEAR_LIMIT}% or more used`),
    tile("Used up", listed("exhausted"), "no scans left"),
  ];
}

function nearestPanel({ nearest }) {
  const item = (row) => html("li",
    html("div.heading", accountLink(row.account), html("span.number.muted", `${count(row.effective_limit - row.used)} of ${count(row.effective_limit)} left`)),
    meter(row));
  return [html("h2", "Nearest their limit"), nearest.length ? html("ol.nearest", nearest.map(item)) : html("p.empty", "No account is near its limit.")];
}

function showListing(listing) {
  const { rows, matches, page, page_size: size } = listing;
  $("as-of").textContent = `${monthName(listing.as_of)} · as of ${clockTime(listing.as_of)} UTC`;
  fill($("totals"), totalTiles(listing));
  fill($("nearest"), nearestPanel(listing));
  fill($("plan"), $("plan").firstElementChild, listing.plans.map((name) => html("option", { value: name }, name)));
  $("plan").value = place().plan ?? "";

  const columns = [["Account"], ["Plan"], ["Scans", "number"], ["Share of limit"], ["State"]];
  const none = listing.totals.accounts ? "No account matches." : "No accounts yet. Create one with: caddy scanmeter account create ID --plan PLAN";
  fill($("rows"), rows.length ? table("accounts", columns, rows.map(accountRow)) : html("p.empty", none));
  const before = (page - 1) * size;
  $("range").textContent = matches ? `${count(before + 1)}–${count(before + rows.length)} of ${count(matches)}` : "0 accounts";
  // The buttons are only marked as disabled: really disabling one would drop the keyboard's focus at the last page.
  for (const [button, to, exists] of [[$("previous"), page - 1, page > 1], [$("next"), page + 1, before + size < matches]]) {
    button.ariaDisabled = !exists;
    button.onclick = () => {
      if (exists) location.hash = linkTo({ ...place(), page: to });
    };
  }
}

function keyItem(key, now) {
  const expired = key.expires && Date.parse(key.expires) <= Date.parse(now);
  const [tone, state] = key.revoked ? ["plain", "Revoked"] : expired ? ["plain", "Expired"] : ["good", "Active"];
  const end = key.revoked ? `revoked ${fullDate(key.revoked)}` : key.expires && `${expired ? "expired" : "expires"} ${fullDate(key.expires)}`;
  return html("li",
    html("div.heading", html("b", key.name ? theirs(key.name) : "Unnamed"), pill(tone, state)),
    html("code", key.id), html("p.hint", `Created ${fullDate(key.created)}`, end && `, ${end}`));
}

function accountPanels(account) {
  const { usage, keys } = account;
  const keyList = keys.length ? html("ul.keys", { tabindex: 0, "aria-label": "Keys" }, keys.map((key) => keyItem(key, usage.now))) : html("p.empty", "No keys are stored here.");
  const settings = facts([
    account.created && ["Created", fullDate(account.created)],
    ["Overrides", account.overrides.join(", ") || "None"],
    ["Alerts at", account.thresholds.join(", ") || "None"],
    ["Own webhook", account.webhook_host ? theirs(account.webhook_host) : "None"],
  ]);
  return [
    html("div", accountTitle(usage, statePill(account.state))),
    account.state === "no_plan" ? notice("bad", `The account's plan is not in the configuration, so its requests get 503. It has used ${plural(usage.used, "scan")} this month.`) : usagePanels(usage),
    html("div.columns",
      html("section.card", receiptsPanel(account.receipts)),
      html("div.stack", html("section.card", html("h2", "Keys"), keyList), html("section.card", html("h2", "Settings"), settings))),
  ];
}
