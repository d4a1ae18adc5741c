// The page of one account, with the buttons that change it.

import { periodsCard } from "../account/periods.js";
import { requestsCard } from "../account/requests.js";
import { accountTitle } from "../account/usage.js";
import { accountView } from "../account/view.js";
import { call, download, latestOnly } from "../common/client.js";
import { fill, html } from "../common/dom.js";
import { dateAndTime } from "../common/format.js";
import { button, card, failureAlert, notice, theirs } from "../common/widgets.js";
import { confirmChange } from "./confirm.js";
import { statePills } from "./parts.js";
import { filtersOf, linkTo } from "./place.js";
import { proposeGrant, proposePlan, proposeRefund, proposeResumption, proposeRevocation, proposeSuspension } from "./proposals.js";
import { ownRefusalsCard } from "./refusals.js";
import { keySummary, settingsCard, storedKeysCard } from "./settings.js";

/** @import { Key, Receipt } from "../account/types.js" */
/** @import { AccountSource } from "../account/view.js" */
/** @import { Content } from "../common/dom.js" */
/** @import { Proposal } from "./confirm.js" */
/** @import { Place } from "./place.js" */
/** @import { Account } from "./types.js" */

/** @param {string} id @returns {AccountSource} */
const sourceOf = (id) => ({
  requests: (query) => call({ view: "requests", id }, { method: "POST", body: JSON.stringify(query) }),
  keyUsage: (month) => call({ view: "keys", id, month }),
  saveCSV: (month) => download(`usage-${month}.csv`, { view: "csv", id, month }),
});

/**
 * Is accountView for a deleted account, of which only the periods and the requests remain.
 * @param {AccountSource} source
 * @param {(receipt: Receipt) => Content} receiptAction
 */
function remainsView(source, receiptAction) {
  const [periods, requests] = [html("div.parts"), requestsCard(source.requests, receiptAction)];
  return {
    element: html("div.stack", notice("plain", "Its keys and its id are refused with 401. Its statements and receipts remain, and a charge can still be refunded."), periods, requests.element),
    /** @param {Account} account @param {string} [requestId] @param {string} [keyId] */
    show(account, requestId, keyId) {
      fill(periods, periodsCard(account.periods, source.saveCSV));
      requests.show(account, requestId, keyId);
    },
  };
}

/** @param {Account} account */
function titleOf({ usage, states, deleted_at: deletedAt }) {
  if (!states.includes("deleted")) return accountTitle(usage, statePills(states));
  return [html("h1", theirs(usage.account), statePills(states)), html("p.muted", `Since ${dateAndTime(deletedAt ?? usage.now)}`)];
}

/**
 * Makes the page of the account that a place names. Call refresh to fill it.
 * @param {string} id
 * @param {Place} at
 */
export function accountPage(id, at) {
  const ask = latestOnly(call);
  const [title, found, aside, body] = [html("div.heading", { tabindex: -1 }), html("div.parts"), html("div.parts"), html("div.parts", html("p.empty", "Loading…"))];
  const ending = html("div", { id: "ending", role: "status", tabindex: -1 });
  /** @type {Account} */
  let account;
  /** @type {ReturnType<typeof remainsView> | undefined} */
  let view;

  /**
   * It is false for a user who is no operator.
   * @param {string} text
   * @param {string} name Its class.
   * @param {() => Proposal} propose
   * @param {string} [target] Tells it apart from others with the same text, for a screen reader.
   */
  function changeButton(text, name, propose, target) {
    const control = button(text, async () => {
      const result = await confirmChange(propose());
      if (!result) return;
      fill(ending, result);
      ending.focus({ preventScroll: true });
      refresh();
    });
    control.className = name;
    if (target) control.ariaLabel = `${text} ${target}`;
    return account.may_change && control;
  }
  /** @param {Receipt} receipt */
  const refundButton = (receipt) => receipt.outcome === "charged" && [" ", changeButton("Refund", "refund", () => proposeRefund(account, receipt), receipt.request_id)];
  /** @param {Key} key */
  const revokeButton = (key) => key.state === "active" && changeButton("Revoke", "revoke", () => proposeRevocation(account, key), key.name || key.id);

  function accountButtons() {
    if (!account.may_change) return html("span.hint", "You can look, but not make changes.");
    return !account.states.includes("deleted") && html("div.actions",
      account.usage.effective_limit !== null && changeButton("Grant scans", "grant", () => proposeGrant(account)),
      account.plans.some((name) => name !== account.usage.plan) && changeButton("Change plan", "change-plan", () => proposePlan(account)),
      account.states.includes("suspended") ? changeButton("Resume", "resume", () => proposeResumption(account)) : changeButton("Suspend", "suspend", () => proposeSuspension(account)));
  }

  /** @param {string} keyId */
  function foundKeyCard(keyId) {
    const key = account.keys.find((each) => each.id === keyId && each.state !== "unlisted");
    const ended = html("p", html("code", keyId), " no longer works: it was revoked, has expired, or its account was deleted.");
    return card("found-key", "The key that you searched for", key ? keySummary(key, revokeButton(key)) : ended);
  }

  /** @param {Account} latest */
  function draw(latest) {
    const isDeleted = latest.states.includes("deleted");
    const isNew = !view || isDeleted !== account.states.includes("deleted");
    account = latest;
    if (!view || isNew) view = isDeleted ? remainsView(sourceOf(id), refundButton) : accountView(sourceOf(id), { aside, receiptAction: refundButton });
    if (!view.element.isConnected) fill(body, view.element);
    fill(title, html("div", titleOf(account)), accountButtons());
    fill(found, at.key && foundKeyCard(at.key));
    fill(aside, ownRefusalsCard(account.refusals), storedKeysCard(account, revokeButton), settingsCard(account));
    // Later, the list of requests keeps whatever filters the operator has set.
    view.show(account, isNew ? at.request : undefined, isNew ? at.key : undefined);
    const requests = view.element.querySelector("#receipts");
    if (isNew && at.request && requests) view.element.prepend(requests);
  }

  async function refresh() {
    try {
      draw(await ask({ view: "account", id }));
    } catch (failure) {
      fill(title, html("h1", theirs(id)));
      fill(found);
      fill(body, failureAlert(failure));
    }
  }

  ending.onblur = () => fill(ending);
  const back = html("p", html("a", { href: linkTo(filtersOf(at)) }, "← All accounts"));
  return { element: html("div.stack", back, title, ending, found, body), heading: title, refresh };
}
