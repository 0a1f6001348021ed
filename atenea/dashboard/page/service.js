// Talking to the service: questions, and the stream that says when to ask again.

const PATIENCE_MS = 10_000;
const REOPEN_MS = 1000;
const ANSWERS_KEPT = 24;
const answers = new Map();

/** The light of `atenea status`, as of the latest answer. */
export let light = null;

export class SignedOut extends Error {}

/** The same object as last time if nothing has changed. A refusal is `{error}`. */
export async function ask(route) {
  const before = answers.get(route);
  const response = await fetch(`/api/v1/${route}`, {
    headers: before ? { "If-None-Match": before.tag } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 401) throw new SignedOut();
  light = response.headers.get("Atenea-Light") ?? light;
  if (response.status === 304) return before.answer;
  const answer = await response.json();
  if (!response.ok) return answer;
  answers.delete(route);
  answers.set(route, { tag: response.headers.get("ETag"), answer });
  if (answers.size > ANSWERS_KEPT) answers.delete(answers.keys().next().value);
  return answer;
}

/** Why it failed, or null. */
export async function signIn(token) {
  const response = await fetch("/api/v1/auth/login", { method: "POST", body: JSON.stringify({ token }) });
  return response.ok ? null : (await response.json()).error;
}

/**
 * Calls `changed` at each event, and when the stream opens or breaks. A browser allows a host six
 * connections, so one visible tab holds the stream and tells the others.
 */
export function follow(changed) {
  const others = new BroadcastChannel("atenea");
  others.onmessage = changed;
  let pending = null;
  const tell = () => {
    pending ??= setTimeout(() => {
      pending = null;
      others.postMessage("changed");
      changed();
    }, 10);
  };

  let leaving;
  const apply = () => {
    leaving?.abort();
    if (document.hidden) return;
    const { signal } = (leaving = new AbortController());
    navigator.locks.request("atenea-events", { signal }, () => listen(tell, signal)).catch(() => {});
  };
  document.addEventListener("visibilitychange", apply);
  apply();
}

async function listen(tell, signal) {
  while (!signal.aborted) {
    const source = new EventSource("/api/v1/events");
    await new Promise((ended) => {
      source.onopen = source.onmessage = tell;
      source.onerror = signal.onabort = ended;
    });
    source.close();
    tell();
    if (!signal.aborted) await new Promise((waited) => setTimeout(waited, REOPEN_MS));
  }
}
