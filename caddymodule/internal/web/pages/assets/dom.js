// Elements and formats. Every string that reaches the document does so as a text node or an attribute.

const $ = (id) => document.getElementById(id);

/** Replaces an element's children. Arrays are flattened; null, false and "" are left out. */
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Makes an element from "tag.class.class", optional attributes, and children. */
function make(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) element.setAttribute(name, value);
  }
  return fill(element, children);
}

const html = (selector, ...children) => make((tag) => document.createElement(tag), selector, children);
const svg = (selector, ...children) => make((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, children);

/** Wraps text that a user wrote, so that a right-to-left name does not reorder the words around it. */
const theirs = (text) => html("bdi", text);
const pill = (tone, text) => html(`span.pill.${tone}`, text);
const notice = (tone, ...text) => html(`p.notice.${tone}`, text);
const tile = (name, value, note) => html("div.card", html("dt", name), html("dd", html("b", value), html("span.hint", note)));

/** columns are [heading, class] pairs, and each row is an array of cell contents. */
function table(name, columns, rows) {
  const cells = (tag, contents) => html("tr", contents.map((content, i) => html(`${tag}.${columns[i][1] ?? ""}`, content)));
  return html(`table.${name}`, html("thead", cells("th", columns.map(([heading]) => heading))), html("tbody", rows.map((row) => cells("td", row))));
}

const DAY = 86_400_000;
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const plural = (n, word) => `${count(n)} ${word}${Math.round(n) === 1 ? "" : "s"}`;

/** Rounds down, so that 100% is said only of a limit that is reached. */
const percent = (used, limit) => `${count(limit > 0 ? Math.floor((100 * used) / limit) : 100)}%`;

function dateFormat(parts) {
  const format = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...parts });
  return (time) => format.format(new Date(time));
}
const shortDate = dateFormat({ day: "numeric", month: "short" });
const weekDate = dateFormat({ weekday: "short", day: "numeric", month: "short" });
const longDate = dateFormat({ day: "numeric", month: "long" });
const fullDate = dateFormat({ day: "numeric", month: "short", year: "numeric" });
const monthName = dateFormat({ month: "long", year: "numeric" });
const clockTime = dateFormat({ hour: "2-digit", minute: "2-digit", second: "2-digit" });

/** Counts the midnights, in UTC, between two times. */
const daysBetween = (from, to) => Math.floor(new Date(to) / DAY) - Math.floor(new Date(from) / DAY);
