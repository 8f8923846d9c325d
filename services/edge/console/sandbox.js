// One sandbox's page. Looking at it never wakes the sandbox, and does not keep it from falling idle.
import { follow, get, send } from "./api.js";
import { chartsCard } from "./charts.js";
import { button, dim, end, fill, h, sizeOf, stateOf } from "./dom.js";
import { egressCard } from "./egress.js";
import { filesCard } from "./files.js";
import { terminalCard } from "./terminal.js";
import { timelineCard } from "./timeline.js";

const VERBS = {
  running: ["Pause", "Suspend", "Stop"],
  paused: ["Wake", "Suspend", "Stop"],
  suspended: ["Wake", "Stop"],
  stopped: ["Wake"],
};

function heading(sandbox, path) {
  const verb = (label) => button(label, () => send("POST", `${path}:${label.toLowerCase()}`));
  async function remove() {
    if (!confirm(`Delete ${sandbox.name ?? sandbox.id}?`)) return;
    await send("DELETE", path);
    location.hash = "#/";
  }
  const facts = [sandbox.id, sandbox.template, sizeOf(sandbox.resources), `${sandbox.runtime}, ${sandbox.accelerator}`, sandbox.node_id];
  return [
    h(
      "div",
      { class: "bar" },
      h("h1", {}, sandbox.name ?? sandbox.id),
      stateOf(sandbox.state),
      end((VERBS[sandbox.state] ?? []).map(verb), sandbox.state !== "deleted" && button("Delete", remove)),
    ),
    dim(facts.filter(Boolean).join(" \u00b7 ")),
    sandbox.conditions
      .filter((one) => one.message && one.condition_type !== "hardware_isolated")
      .map((one) => h("div", { class: "state failed" }, one.message)),
  ];
}

export function sandboxPage(signal, id) {
  // The cards read `view.sandbox`, which is the latest that is known.
  const view = { path: `/v1/sandboxes/${id}`, signal, sandbox: null };
  const top = h("div");
  const timeline = timelineCard(view);
  async function refresh() {
    view.sandbox = await get(view.path, signal);
    fill(top, heading(view.sandbox, view.path));
    await timeline.refresh();
  }
  follow(signal, refresh, (event) => event.sandbox_id === id || timeline.shows(event.sandbox_id));
  return [
    top,
    h(
      "div",
      { class: "columns" },
      h("div", { class: "stack" }, terminalCard(view), filesCard(view)),
      h("div", { class: "stack" }, chartsCard(view), timeline.element, egressCard(view)),
    ),
  ];
}
