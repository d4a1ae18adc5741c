// The dashboard's alert settings. The secret is fetched only when it is asked for.

const askAlerts = latestOnly();
let secretShown = false;

function showSecret(secret) {
  secretShown = Boolean(secret);
  $("secret").textContent = secret ?? "•".repeat(28);
  $("reveal").textContent = secretShown ? "Hide" : "Show";
}

/** Says until when a replaced secret still signs, if one does. */
function showOldSecret({ old_secrets_expire_at: until }) {
  $("old-secret").hidden = !until;
  $("old-secret-note").textContent = until
    ? `The old secret still works until ${shortDate(until)}, ${clockTime(until)} UTC. End it sooner if it has leaked, or once your receiver has the new one.`
    : "";
}

/** What the fields hold was saved, so that a refresh can tell it from an edit in progress. */
function showAlerts(settings, keepEdits) {
  for (const [field, value] of [[$("alert-url"), settings.url ?? ""], [$("alert-thresholds"), settings.thresholds.join(", ")]]) {
    const edited = field.value !== field.defaultValue;
    field.defaultValue = value;
    if (!edited || !keepEdits) field.value = value;
  }
  showOldSecret(settings);
  const planned = settings.plan_thresholds.join(", ");
  $("plan-thresholds").textContent = planned && `Your plan also alerts at ${planned}.`;
}

function clearAlerts() {
  askAlerts.cancel();
  showAlerts({ thresholds: [], plan_thresholds: [] });
  showSecret(null);
  fill($("alert-result"));
  fill($("secret-result"));
  $("alerts").ariaBusy = false;
}

/** Reads the settings, or changes them, and shows under result the notice that done returns. */
async function withAlerts(result, change, done) {
  if ($("alerts").ariaBusy === "true") return;
  $("alerts").ariaBusy = true;
  fill(result);
  try {
    const request = change ? { method: "PUT", body: JSON.stringify(change) } : {};
    const { data } = await askAlerts({ view: "alerts" }, { ...request, headers: { ...credentials(), "Content-Type": "application/json" } });
    showOldSecret(data);
    fill(result, done(data));
  } catch (failure) {
    report(failure, result);
  }
  $("alerts").ariaBusy = false;
}

$("alert-form").onsubmit = (event) => {
  event.preventDefault();
  const text = $("alert-thresholds").value;
  if (/\d,\d{3}(?![\d%])/.test(text)) {
    fill($("alert-result"), notice("bad", "Write a count without a comma, as in 1500, and put a space between thresholds."));
    return;
  }
  const thresholds = text.replace(/\s+%/g, "%").split(/[\s,]+/).filter(Boolean);
  withAlerts($("alert-result"), { url: $("alert-url").value.trim(), thresholds }, (settings) => {
    showAlerts(settings);
    return notice("good", settings.url ? "Saved." : "Saved. Without a URL, no alert is sent to you.");
  });
};

$("reveal").onclick = () => (secretShown ? showSecret(null) : withAlerts($("secret-result"), null, (settings) => showSecret(settings.secret)));
$("rotate").onclick = () => $("confirm").showModal();
$("keep").onclick = () => $("confirm").close();
$("rotate-now").onclick = () => {
  $("confirm").close();
  withAlerts($("secret-result"), { rotate_secret: true }, (settings) => {
    showSecret(settings.secret);
    return notice("good", "Rotated. Give the new secret to your receiver.");
  });
};
$("end-old").onclick = () =>
  withAlerts($("secret-result"), { end_old_secrets: true }, () => {
    $("rotate").focus(); // the button that was pressed is hidden
    return notice("good", "Ended. Only the new secret signs from now on.");
  });
