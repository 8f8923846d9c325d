// A shell in xterm.js, over the attach WebSocket.
import { send, urlOf } from "./api.js";
import { button, card, fill, h } from "./dom.js";

// xterm.js styles itself with <style> elements and style attributes, which the content security policy forbids.
// These give it the same through the CSS object model.
const createElement = document.createElement.bind(document);
const sheets = new Map();
document.createElement = (tag) => {
  if (tag !== "style") return createElement(tag);
  const element = createElement("template");
  for (const owner of sheets.keys()) if (!owner.isConnected) sheets.delete(owner);
  sheets.set(element, new CSSStyleSheet());
  document.adoptedStyleSheets = [...sheets.values()];
  return Object.defineProperty(element, "textContent", { set: (rules) => sheets.get(element)?.replaceSync(rules) });
};
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

const SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"];
const INPUT_BYTES = 32768;
// Of output that is not drawn yet. Past it the connection is dropped, and taken up again where it was.
const BACKLOG_BYTES = 4 << 20;

function attach(terminal, started, signal) {
  let socket;
  let position = 0;
  let backlog = 0;
  let failures = 0;
  let over = false;
  const say = (message) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));
  const note = (text) => terminal.write(`\r\n[${text}]\r\n`);

  function take(event) {
    failures = 0;
    if (event.data_base64) {
      const data = Uint8Array.from(atob(event.data_base64), (character) => character.charCodeAt(0));
      position = event.seq;
      backlog += data.length;
      terminal.write(data, () => (backlog -= data.length));
      if (backlog > BACKLOG_BYTES) socket.close();
    } else if (event.type === "process_exited" || (event.type === "error" && !event.retryable)) {
      over = true;
      note(event.message ?? `exited with ${event.exit_code}`);
    }
  }

  function connect() {
    if (over || signal.aborted) return;
    if (backlog > BACKLOG_BYTES / 2) return setTimeout(connect, 100);
    if (failures++ > 60) return note("the connection is lost");
    socket = new WebSocket(urlOf(`${started.attach.url}?last_event_id=${position}`).href.replace(/^http/, "ws"));
    socket.onopen = () => say({ type: "attach", token: started.attach.token });
    socket.onmessage = (message) => take(JSON.parse(message.data));
    socket.onclose = () => setTimeout(connect, 1000);
  }

  connect();
  terminal.onResize(({ cols, rows }) => say({ type: "resize", cols, rows }));
  terminal.onData((text) => {
    const data = new TextEncoder().encode(text);
    for (let at = 0; at < data.length; at += INPUT_BYTES)
      say({ type: "input", data_base64: btoa(String.fromCharCode(...data.subarray(at, at + INPUT_BYTES))) });
  });
  const hangUp = () => say({ type: "signal", signal: "SIGHUP" });
  addEventListener("pagehide", hangUp, { signal });
  signal.addEventListener("abort", () => (hangUp(), socket.close()));
}

export function terminalCard(view) {
  const screen = h("div", { class: "screen" }, "A shell wakes the sandbox, and ends when you leave this page.");
  let closing;
  async function open() {
    closing?.abort();
    const signal = AbortSignal.any([view.signal, (closing = new AbortController()).signal]);
    // Links that a guest prints stay text.
    const terminal = new Terminal({ fontSize: 13, fontFamily: "ui-monospace, monospace", theme: { background: "#10141a" } });
    terminal.parser.registerOscHandler(8, () => true);
    const fit = new FitAddon.FitAddon();
    const inner = h("div");
    inner.style.height = "100%";
    fill(screen, inner);
    terminal.loadAddon(fit);
    terminal.open(inner);
    fit.fit();
    addEventListener("resize", () => fit.fit(), { signal });
    signal.addEventListener("abort", () => terminal.dispose());
    const pty = { cols: terminal.cols, rows: terminal.rows };
    const started = await send("POST", `${view.path}/commands`, { command: SHELL, env: { TERM: "xterm-256color" }, pty });
    attach(terminal, started, signal);
    terminal.focus();
  }
  return card("Terminal", button("Open a shell", open), screen);
}
