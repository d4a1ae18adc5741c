// One account's standing and receipts, as both pages show them. pages.go defines NEAR_LIMIT.

const RECEIPTS_AT_FIRST = 7;

/** A bar of the scans used, for a usage summary or a row of the console. The overage that the plan allows is hatched. */
function meter({ used, effective_limit: limit, overage, overage_scans }) {
  const share = limit > 0 ? Math.min(1, used / limit) : 1;
  const tone = share === 1 ? "bad" : share >= NEAR_LIMIT || overage_scans > 0 ? "warn" : "";
  const [filled, hatched] = [html("span"), overage > 0 && html("i")];
  filled.style.width = `${100 * share}%`;
  if (hatched) hatched.style.width = `${(100 * overage) / limit}%`;
  return html(`div.meter.${tone}`, { "aria-hidden": true }, filled, hatched);
}

function accountTitle(usage, ...pills) {
  const left = daysBetween(usage.now, usage.period_ends);
  const period = usage.trial
    ? "Trial: its scans do not reset"
    : `${monthName(usage.now)} · resets ${left === 1 ? "at midnight UTC" : `on ${longDate(usage.period_ends)}, in ${left} days`}`;
  return [html("h1", { tabindex: -1 }, theirs(usage.account), " ", usage.plan && pill("", theirs(usage.plan)), pills), html("p.muted", period)];
}

/** Says in a sentence or two where the period is heading. */
function outlook(usage) {
  const { forecast } = usage;
  const when = (time) => ["today", "tomorrow"][daysBetween(usage.now, time)] ?? `on ${longDate(time)}`;
  const inOverage = usage.overage_left === usage.remaining;
  const overage = forecast.overage_from ? ` Overage starts ${when(forecast.overage_from)}.` : "";

  if (usage.remaining === 0) {
    return notice("bad", html("b", "All scans are used."), usage.trial ? " Another plan is needed to go on." : ` They reset on ${longDate(usage.period_ends)}.`);
  }
  if (forecast.runs_out) {
    const early = usage.trial ? "" : `, ${plural(daysBetween(forecast.runs_out, usage.period_ends), "day")} before they reset`;
    const distant = usage.trial && daysBetween(usage.now, forecast.runs_out) > 14;
    return notice(distant ? "plain" : "warn", "At this pace, scans ", html("b", `run out ${when(forecast.runs_out)}`), `${early}.`, overage);
  }
  if (forecast.per_day === 0) return notice("plain", usage.used > 0 ? "No scans in the last week, so there is nothing to project." : "No scans yet in this period.");
  if (usage.trial) return notice("good", "At this pace, scans last for more than a year.");
  const rough = Math.min(usage.effective_limit ?? Infinity, Math.max(usage.used, Number(forecast.total.toPrecision(3))));
  const ending = `the month ends at about ${plural(rough, "scan")}.`;
  if (usage.effective_limit === null) return notice("plain", `At this pace, ${ending}`);
  if (inOverage) return notice("warn", html("b", "The included scans are used."), ` At this pace, ${ending}`);
  if (overage) return notice("warn", `At this pace, ${ending}`, overage);
  return notice("good", html("b", "On track."), ` At this pace, ${ending}`);
}

/** The overage booked and allowed, or "". What was booked under an earlier plan can exceed what this one allows. */
function overageText({ overage: allowed, overage_scans: booked }) {
  if (booked > allowed) return `${count(booked)} overage used`;
  if (booked > 0) return `${count(booked)} of ${count(allowed)} overage used`;
  return allowed > 0 ? `up to ${count(allowed)} overage` : "";
}

function allowance(usage) {
  return [`${count(usage.included)} included`, usage.granted > 0 && `${count(usage.granted)} granted`, overageText(usage)].filter(Boolean).join(" · ");
}

function standingCard(usage) {
  const limit = usage.effective_limit;
  const headline = (n, word, note) => html("p.headline", html("b", count(n)), ` ${n === 1 ? "scan" : "scans"} ${word}`, note);
  if (limit === null) {
    return html("section.card.standing", html("div", headline(usage.used, "used"), html("p.muted", "This plan has no limit on scans."), usage.overage_scans > 0 && html("p.hint", overageText(usage))), outlook(usage));
  }
  const asOverage = usage.overage_left > 0 && [" ", html("small.muted", `(${usage.remaining > usage.overage_left ? count(usage.overage_left) : "all"} as overage)`)];
  return html("section.card.standing",
    html("div.heading", headline(usage.remaining, "left", asOverage), html("p.muted", `${count(usage.used)} of ${count(limit)} used · ${percent(usage.used, limit)}`)),
    html("div", meter(usage), html("p.hint", allowance(usage))),
    outlook(usage));
}

function usagePanels(usage) {
  const pace = usage.forecast.per_day;
  const span = { 1: "second", 60: "minute", 3600: "hour", 86400: "day" }[usage.rate_window_seconds] ?? `${usage.rate_window_seconds} seconds`;
  const tiles = html("dl.tiles",
    tile("Today", count(usage.chart.days.at(-1)), "since 00:00 UTC"),
    tile("Recent pace", pace > 0 && pace < 10 ? pace.toFixed(1) : count(pace), "scans a day"),
    tile("In progress", count(usage.in_flight), "held, not yet charged"),
    usage.rate_limit === null ? tile("Rate limit", "None", "on requests") : tile("Rate limit", count(usage.rate_limit), `${usage.rate_limit === 1 ? "request" : "requests"} per ${span}`));
  return [html("div.top", standingCard(usage), tiles), chartCard(usage)];
}

const OUTCOMES = { charged: ["good", "Charged"], free: ["plain", "Free"], pending: ["", "In progress"], refunded: ["warn", "Refunded"] };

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

function receiptRow(receipt) {
  const reason = REASONS.get(receipt.reason) ?? receipt.reason; // a refund's is the operator's own
  const delivery = "delivered" in receipt && (receipt.delivered ? "Delivered on a later try" : `Not delivered: ${plural(receipt.bytes_sent, "byte")} sent`);
  return [
    `${shortDate(receipt.admitted_at)}, ${clockTime(receipt.admitted_at)}`,
    [html("code", receipt.request_id), receipt.client_request_id && html("small", theirs(receipt.client_request_id))],
    [pill(...OUTCOMES[receipt.outcome]), reason && html("small", theirs(reason)), delivery && html("small", delivery)],
    receipt.outcome === "pending" ? "–" : count(receipt.scans),
  ];
}

/** receipts is null if they could not be read. */
function receiptsPanel(receipts) {
  const heading = html("h2", "Recent receipts");
  if (!receipts?.length) return [heading, html("p.empty", receipts ? "No recent requests." : "Receipts cannot be read just now.")];
  const list = table("receipts", [["Time (UTC)", "date"], ["Request"], ["Outcome"], ["Scans", "number"]], receipts.map(receiptRow));
  const older = [...list.tBodies[0].rows].slice(RECEIPTS_AT_FIRST);
  const more = html("button", { type: "button" });
  function show(all) {
    for (const row of older) row.hidden = !all;
    more.textContent = all ? "Show fewer" : `Show ${older.length} more`;
    more.onclick = () => show(!all);
  }
  show(false);
  return [heading, list, older.length > 0 && more];
}
