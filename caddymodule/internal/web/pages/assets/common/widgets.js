// The small parts that both pages are made of.

import { fill, html } from "./dom.js";
import { count } from "./format.js";

/** @import { Content } from "./dom.js" */
/** @typedef {"" | "plain" | "good" | "warn" | "bad"} Tone */

/** Wraps text that a user wrote, so that a right-to-left name does not reorder the words around it. @param {string} text */
export const theirs = (text) => html("bdi", text);

/** @param {Tone} tone @param {Content} text */
export const pill = (tone, text) => html(`span.pill.${tone}`, text);

/** @param {Tone} tone @param {...Content} text */
export const notice = (tone, ...text) => html(`p.notice.${tone}`, text);

/** Shows what a call threw. @param {unknown} failure */
export const failureNotice = (failure) => notice("bad", failure instanceof Error ? failure.message : String(failure));

/** Is failureNotice for a place that a screen reader does not watch already. @param {unknown} failure */
export const failureAlert = (failure) => html("div", { role: "alert" }, failureNotice(failure));

/** A number in large type. The style shrinks it by its length, so that it fits its card on one line. @param {Content} value */
export function largeNumber(value) {
  const element = html("b", value);
  element.style.setProperty("--length", String(element.textContent?.length));
  return element;
}

/** One figure, for a dl.tiles. @param {string} name @param {Content} value @param {Content} note */
export const tile = (name, value, note) => html("div.card", html("dt", name), html("dd", largeNumber(value), html("span.hint", note)));

/**
 * A section with a heading.
 * @param {string} id
 * @param {string} title
 * @param {...Content} content
 */
export const card = (id, title, ...content) => html("section.card", { id, "aria-label": title }, html("h2", title), content);

/** @param {Content} text @param {(event: MouseEvent) => void} onclick */
export const button = (text, onclick) => Object.assign(html("button", { type: "button" }, text), { onclick });

/**
 * Gives a pager's button its action, or marks it as disabled. Really disabling it would drop the keyboard's focus at the last page.
 * @param {HTMLElement} control
 * @param {false | (() => void)} turn
 */
export function enable(control, turn) {
  control.ariaDisabled = String(!turn);
  control.onclick = turn || null;
}

/** A list of [value, text] to choose from. @param {string} id @param {string} label @param {string[][]} choices */
export function select(id, label, choices) {
  return offer(/** @type {HTMLSelectElement} */ (html("select", { id, "aria-label": label })), choices);
}

/** Replaces a list's choices, and keeps the chosen one if it is still there. @param {HTMLSelectElement} list @param {string[][]} choices */
export function offer(list, choices) {
  const chosen = list.value;
  return fill(list, choices.map(([value, text]) => new Option(text, value, false, value === chosen)));
}

/**
 * A table. Its roles are spelled out, because a phone's layout would take the implied ones away.
 * @param {string} classes As in "periods.figures".
 * @param {[heading: string, kind?: string][]} columns
 * @param {Content[][]} rows
 */
export function table(classes, columns, rows) {
  const headings = columns.map(([heading, kind = ""]) => html(`th.${kind}`, { role: "columnheader" }, heading));
  /** @param {Content} content @param {number} i */
  const cell = (content, i) => html(`td.${columns[i][1] ?? ""}`, { role: "cell", "data-label": columns[i][0] }, content);
  /** @param {Content} cells */
  const row = (cells) => html("tr", { role: "row" }, cells);
  const body = html("tbody", rows.map((contents) => row(contents.map(cell))));
  return /** @type {HTMLTableElement} */ (html(`table.${classes}`, { role: "table" }, html("thead", row(headings)), body));
}

/**
 * Hides all but the first items, and returns the button that shows the rest, if there is any.
 * @param {Iterable<HTMLElement>} items
 * @param {number} shown
 */
export function foldAfter(items, shown) {
  const rest = [...items].slice(shown);
  if (rest.length === 0) return null;
  const toggle = button("", () => fold(!rest[0].hidden));
  toggle.className = "more";
  /** @param {boolean} folded */
  function fold(folded) {
    for (const item of rest) item.hidden = folded;
    toggle.textContent = folded ? `Show ${count(rest.length)} more` : "Show fewer";
    toggle.ariaExpanded = String(!folded);
  }
  fold(true);
  return toggle;
}

/**
 * A bar that shows some scans as a share of a limit. The last `hatched` of the limit are drawn apart.
 * @param {Tone} tone
 * @param {number} used
 * @param {number} limit
 */
export function meter(tone, used, limit, hatched = 0) {
  /** @param {string} tag @param {number} scans */
  function stretch(tag, scans) {
    const element = html(tag);
    element.style.width = `${limit > 0 ? Math.min(100, (100 * scans) / limit) : 100}%`;
    return element;
  }
  return html(`div.meter.${tone}`, { "aria-hidden": true }, stretch("span", used), hatched > 0 && stretch("i", hatched));
}

/**
 * Marks an element as busy while work runs. It does nothing if the element is busy already, so a double click acts once.
 * @param {HTMLElement} element
 * @param {() => Promise<void>} work
 */
export async function whileBusy(element, work) {
  if (element.ariaBusy === "true") return;
  element.ariaBusy = "true";
  try {
    await work();
  } finally {
    element.ariaBusy = "false";
  }
}
