// The public API. The key is kept for this tab alone, and goes only into the Authorization header.
import { showProblem } from "./dom.js";

export const key = {
  get: () => sessionStorage.getItem("berth-key"),
  set: (value) => sessionStorage.setItem("berth-key", value),
  forget() {
    sessionStorage.removeItem("berth-key");
    dispatchEvent(new Event("hashchange"));
  },
};

// Relative, so that a proxy may put the whole API under a prefix.
export const urlOf = (path) => new URL(`..${path}`, location.href);

export async function request(method, path, { body, headers, signal } = {}) {
  const response = await fetch(urlOf(path), {
    method,
    body,
    signal,
    headers: { Authorization: `Bearer ${key.get()}`, ...headers },
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ message: `the server answered ${response.status}` }));
  if (response.status === 401) key.forget();
  throw Object.assign(new Error(refusal.message), { status: response.status });
}

export const get = async (path, signal) => (await request("GET", path, { signal })).json();

// A lifecycle call is waited for, and fails if its operation does.
export async function send(method, path, body) {
  const answer = await (await request(method, path, { body: JSON.stringify(body), headers: { Prefer: "wait=300" } })).json();
  if (answer.operation?.terminal_error) throw new Error(answer.operation.terminal_error);
  return answer;
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Until `signal` aborts. It rests while the tab is hidden.
export async function every(ms, signal, action) {
  for (; !signal.aborted; await sleep(ms)) if (!document.hidden) await action().catch(showProblem);
}

// Runs `refresh` now, and after the project's events that `matters` picks: one at a time, however many come.
// EventSource cannot send a key, so this reads the stream itself.
export async function follow(signal, refresh, matters = () => true) {
  let running = false;
  let stale = false;
  async function soon() {
    stale = true;
    if (running) return;
    for (running = true; stale && !signal.aborted; await sleep(250)) {
      stale = false;
      await refresh().catch(showProblem);
    }
    running = false;
  }
  for (; !signal.aborted; await sleep(2000)) {
    try {
      const response = await request("GET", "/v1/events", { signal });
      // After the stream has begun, so that nothing falls between the two.
      soon();
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop();
        if (lines.some((line) => line.startsWith("data: ") && matters(JSON.parse(line.slice(6))))) soon();
      }
    } catch (error) {
      if (error.status) showProblem(error);
    }
  }
}
