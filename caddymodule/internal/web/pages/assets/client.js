// Calls to the page's own address.

const PATIENCE = 30_000;

/** A call that brought no data. status is 0 if there was no answer. */
class Failure extends Error {
  constructor(status, detail, code, retryIn) {
    super(detail || `The service answered with status ${status}.`);
    Object.assign(this, { status, code, retryIn });
  }
}

/** Returns the JSON of a view, or throws a Failure. */
async function call(query, options = {}) {
  // Not location.href, which may hold a user name and password that fetch refuses.
  const url = `${location.origin}${location.pathname}?${new URLSearchParams(query)}`;
  let answer, text;
  try {
    // A redirect would take the key along.
    answer = await fetch(url, { ...options, cache: "no-store", redirect: "manual", signal: AbortSignal.timeout(PATIENCE) });
    text = await answer.text();
  } catch {
    throw new Failure(0, "The service could not be reached. Check your connection and try again.");
  }
  if (answer.type === "opaqueredirect") throw new Failure(0, "Your session has ended. Reload the page to sign in again.");

  const type = answer.headers.get("Content-Type") ?? "";
  const body = type.startsWith("application/json") ? JSON.parse(text) : undefined;
  if (answer.ok && body) return body;
  // The two dialects, and then the console's plain sentences.
  const detail = body?.error?.detail ?? body?.error?.message ?? (type.startsWith("text/plain") && text.slice(0, 500));
  throw new Failure(answer.status, detail, body?.error?.code, Number(answer.headers.get("Retry-After")));
}

/** Returns a function like call whose promise never settles once a later call, or cancel, has overtaken it. */
function latestOnly() {
  let newest = 0;
  const ask = (query, options) => {
    const mine = ++newest;
    return new Promise((resolve, reject) => {
      call(query, options).then((body) => mine === newest && resolve(body), (failure) => mine === newest && reject(failure));
    });
  };
  return Object.assign(ask, { cancel: () => newest++ });
}
