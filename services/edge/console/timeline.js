// A sandbox's snapshots and forks, newest first.
import { get, send } from "./api.js";
import { button, card, dim, end, fill, h, linkTo, stateOf, when } from "./dom.js";
import { createSandbox } from "./lists.js";

export function timelineCard(view) {
  const list = h("ol", { class: "timeline scroll" });
  const entry = (kind, time, ...content) => ({ time, element: h("li", { class: `bar ${kind}` }, when(time), content) });
  let forks = [];

  function snapshotEntry(snapshot) {
    const name = snapshot.label ?? snapshot.id.slice(0, 13);
    const rollBack = () =>
      confirm(`Roll back to ${name}? What has happened since is lost.`) &&
      send("POST", `${view.path}:rollback`, { snapshot_id: snapshot.id });
    return entry(
      snapshot.durable ? "durable" : "local",
      snapshot.created_at,
      h("span", { title: snapshot.id }, name),
      dim([snapshot.kind, snapshot.origin !== "request" && snapshot.origin, !snapshot.durable && "on its node"].filter(Boolean).join(", ")),
      end(button("Roll back", rollBack), button("Fork", () => createSandbox({ snapshot_id: snapshot.id }))),
    );
  }

  async function refresh() {
    const { id, parent_id: parent, created_at: created } = view.sandbox;
    const [snapshots, children] = await Promise.all(
      [`${view.path}/snapshots`, `/v1/sandboxes?parent_id=${id}`].map((path) => get(path, view.signal)),
    );
    forks = children.data;
    const entries = [
      ...snapshots.data.map(snapshotEntry),
      ...forks.map((child) => entry("fork", child.created_at, linkTo(child), stateOf(child.state))),
      entry("start", created, parent ? ["Forked from ", linkTo({ id: parent })] : "Created"),
    ];
    entries.sort((a, b) => b.time.localeCompare(a.time));
    const isCut = snapshots.next_cursor || children.next_cursor;
    fill(list, entries.map((one) => one.element), isCut && dim("Only the newest 100 of each kind are shown."));
  }

  const label = h("input", { "aria-label": "Label", placeholder: "Label", size: 8 });
  async function snapshot() {
    const kind = ["stopped", "failed"].includes(view.sandbox.state) ? "disk" : "full";
    await send("POST", `${view.path}:snapshot`, { kind, label: label.value || null });
    label.value = "";
  }
  const controls = [label, button("Snapshot", snapshot), button("Fork now", () => send("POST", `${view.path}:fork`))];
  return { element: card("Timeline", controls, list), refresh, shows: (id) => forks.some((child) => child.id === id) };
}
