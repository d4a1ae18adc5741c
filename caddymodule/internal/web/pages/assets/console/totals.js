// A month's totals by plan, and its statement as a download.

import { SPLIT_COLUMNS, splitCells } from "../account/periods.js";
import { call, download, latestOnly } from "../common/client.js";
import { $, fill, html } from "../common/dom.js";
import { clockTime, monthName, plural } from "../common/format.js";
import { button, failureAlert, failureNotice, notice, offer, select, table, theirs, whileBusy } from "../common/widgets.js";
import { sentence } from "./parts.js";

/** @import { Content } from "../common/dom.js" */
/** @import { Sums, Totals } from "./types.js" */

/** The present month and the year before it. */
const MONTHS_OFFERED = 13;

/** Lists a month and those before it, as choices. @param {string} present As in "2027-01". */
function monthChoices(present) {
  const [year, month] = present.split("-").map(Number);
  const starts = Array.from({ length: MONTHS_OFFERED }, (_, back) => Date.UTC(year, month - 1 - back));
  return starts.map((start) => [new Date(start).toISOString().slice(0, 7), monthName(start)]);
}

/** @param {Totals} totals */
function totalsTable({ all, plans, note, as_of: at }) {
  if (plans.length === 0) return html("p.empty", "No period that starts in this month has any usage.");
  /** @param {Content} name @param {Sums} sums */
  const cells = (name, sums) => [[html("b", name), " ", html("span.hint", plural(sums.accounts, "account"))], ...splitCells(sums)];
  return [
    table("figures", [["By plan"], ...SPLIT_COLUMNS], [...plans.map((sums) => cells(theirs(sums.plan), sums)), cells("All plans", all)]),
    html("p.hint", `The periods that start in this month, and what paid for their scans, as of ${clockTime(at)} UTC. `, note && sentence(note)),
  ];
}

/** Takes over the card of totals. Returns the function that reads them anew. */
export function totalsCard() {
  const ask = latestOnly(call);
  const month = select("month", "Month of the totals and the statement", []);
  const [figures, saved] = [html("div"), html("div", { role: "status" })];

  /** @param {"account" | "key"} by */
  function statementButton(by) {
    const control = button(`Statement by ${by}`, () => whileBusy(control, async () => {
      const name = `statement-${month.value}-by-${by}.csv`;
      fill(saved, notice("plain", `Preparing ${name}…`));
      fill(saved, await download(name, { view: "statement", month: month.value, by }).then(() => notice("good", `${name} is downloaded.`), failureNotice));
    }));
    control.id = `statement-by-${by}`;
    return control;
  }
  const choice = html("span.actions", { hidden: true }, month, statementButton("account"), statementButton("key"));
  fill($("totals"), html("div.heading", html("h2", "Totals"), choice), figures, saved);

  async function refresh() {
    // The first choice follows the server's present month, which may have turned since the page was opened.
    const earlier = month.selectedIndex > 0 ? month.value : "";
    figures.ariaBusy = "true";
    fill(saved);
    try {
      /** @type {Totals} */
      const totals = await ask({ view: "totals", month: earlier });
      if (!earlier) offer(month, monthChoices(totals.month));
      month.value = totals.month;
      choice.hidden = false;
      fill(figures, totalsTable(totals));
    } catch (failure) {
      fill(figures, failureAlert(failure));
    }
    figures.ariaBusy = "false";
  }
  month.onchange = refresh;
  return refresh;
}
