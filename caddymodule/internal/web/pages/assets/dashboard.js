// The customers' page. Every call takes a slot of the account's window, so it calls only when asked to.

const { keyHeader, keyScheme } = document.body.dataset;
const askUsage = latestOnly();
const main = document.querySelector("main");

/** The only copy of the key. */
let key = "";

const credentials = () => (keyHeader ? { [keyHeader]: `${keyScheme} ${key}`.trim() } : {});

function explain(failure) {
  const retry = failure.retryIn ? `in ${plural(failure.retryIn, "second")}` : "shortly";
  switch (failure.status) {
    case 401:
      return notice("bad", keyHeader ? "This key is not accepted. It may be mistyped, revoked or expired." : "You are not signed in. Sign in, then reload this page.");
    case 429:
      return notice("warn", `The account is at its rate limit, which this page shares with your API calls. Try again ${retry}.`);
    case 503:
      return notice("warn", failure.code === "maintenance" ? "The service is under maintenance." : "Your usage cannot be read just now.", ` Try again ${retry}.`);
    default:
      return notice("bad", failure.message);
  }
}

/** Shows a failure in place, unless it means that the key no longer works. */
function report(failure, place) {
  if (failure.status === 401 && keyHeader && $("sign-in").hidden) {
    signOut();
    place = $("key-problem");
  }
  fill(place, explain(failure));
}

function showAccount(shown) {
  $("account").hidden = !shown;
  $("sign-in").hidden = shown || !keyHeader;
  $("refresh").hidden = !$("sign-in").hidden;
  $("forget").hidden = !shown || !keyHeader;
}

function signOut() {
  askUsage.cancel();
  key = $("key").value = "";
  main.ariaBusy = false;
  for (const id of ["title", "usage", "receipts", "updated", "notice", "key-problem"]) fill($(id));
  clearAlerts();
  showAccount(false);
  $("key").focus();
}

async function load(problems) {
  if (main.ariaBusy === "true") return;
  main.ariaBusy = true;
  fill(problems);
  try {
    const { data } = await askUsage({ view: "usage" }, { headers: credentials() });
    const first = $("account").hidden;
    fill($("title"), accountTitle(data.usage));
    fill($("usage"), usagePanels(data.usage));
    fill($("receipts"), receiptsPanel(data.receipts));
    $("updated").textContent = `Updated at ${clockTime(data.usage.now)} UTC. Only successful requests are charged.`;
    $("alerts").hidden = !data.alerts;
    if (data.alerts) showAlerts(data.alerts, true);
    $("key").value = "";
    showAccount(true);
    if (first) document.querySelector("#title h1").focus();
  } catch (failure) {
    report(failure, problems);
  }
  main.ariaBusy = false;
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  if (main.ariaBusy === "true") return;
  key = $("key").value.trim();
  if (/^[!-~]+$/.test(key)) load($("key-problem"));
  else fill($("key-problem"), notice("bad", "A key has no spaces or accented letters. Paste the key alone."));
};
$("refresh").onclick = () => load($("notice"));
$("forget").onclick = signOut;

// The Back button may bring the page back from memory, to somebody else.
addEventListener("pagehide", signOut);

signOut();
if (!keyHeader) load($("notice"));
