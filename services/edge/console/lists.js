// The pages that are tables: sandboxes, templates, and nodes with pools.
import { every, follow, get, send } from "./api.js";
import { button, card, dim, fill, h, linkTo, mebibytes, showProblem, sizeOf, stateOf, table, when } from "./dom.js";

// A table of one page of a list, with buttons for the pages beside it.
function pagedTable(path, signal, headings, rowOf, empty) {
  const element = h("div");
  const cursors = [""];
  let shown;
  async function refresh() {
    const cursor = cursors.at(-1);
    const page = await get(`${path}${cursor && `?cursor=${encodeURIComponent(cursor)}`}`, signal);
    // Drawing it again would lose the focus and the selection.
    const gist = JSON.stringify(page, (name, value) => (name === "seen_at" ? undefined : value));
    if (cursor !== cursors.at(-1) || gist === shown) return;
    shown = gist;
    const turn = (label, change) => button(label, () => (change(), refresh()));
    fill(
      element,
      table(headings, page.data.map((item) => rowOf(item, refresh)), empty),
      cursor && turn("Newer", () => cursors.pop()),
      page.next_cursor && turn("Older", () => cursors.push(page.next_cursor)),
    );
  }
  return { element, refresh };
}

export async function createSandbox(body) {
  location.hash = `#/sandboxes/${(await send("POST", "/v1/sandboxes", body)).sandbox_id}`;
}

export function sandboxesPage(signal) {
  const { element, refresh } = pagedTable(
    "/v1/sandboxes",
    signal,
    ["Sandbox", "State", "Template", "Size", "Node", "Created"],
    (one) => [linkTo(one), stateOf(one.state), one.template, sizeOf(one.resources), one.node_id, when(one.created_at)],
    "There are no sandboxes.",
  );
  follow(signal, refresh);
  const name = h("input", { "aria-label": "Name", placeholder: "Name (optional)" });
  return card("Sandboxes", [name, button("New sandbox", () => createSandbox({ name: name.value || null }))], element);
}

export function templatesPage(signal) {
  const tagOf = (template) => ([tag, digest]) =>
    h(
      "div",
      { class: "bar" },
      button("Start", () => createSandbox({ template: `${template.name}:${tag}` })),
      tag,
      h("code", { class: "dim", title: digest }, digest.slice(0, 19)),
    );
  const { element, refresh } = pagedTable(
    "/v1/templates",
    signal,
    ["Template", "Owner", "Tags"],
    (one) => [one.name, one.built_in ? "Built in" : "This organization", Object.entries(one.tags).map(tagOf(one))],
    "There are no templates.",
  );
  every(10000, signal, refresh);
  return card("Templates", [], element);
}

function nodeRow(node, refresh) {
  const verb = (label) => button(label, () => send("POST", `/v1/nodes/${node.id}:${label.toLowerCase()}`).then(refresh));
  return [
    node.id,
    [stateOf(node.state), node.mode !== "open" && `, ${node.mode}`, h("div", {}, dim(node.pressure ?? node.drain_obstacle))],
    `${node.runtime}, ${node.accelerator}`,
    `${node.usage.sandboxes} of ${node.capacity.sandboxes}`,
    `${mebibytes(node.usage.memory_mib)} of ${mebibytes(node.capacity.memory_mib)}`,
    node.warm_vms,
    verb(node.mode === "open" ? "Cordon" : "Uncordon"),
  ];
}

export function nodesPage(signal) {
  const headings = ["Node", "State", "Runtime", "Sandboxes", "Memory", "Warm VMs", ""];
  const nodes = pagedTable("/v1/nodes", signal, headings, nodeRow, "No node has been heard.");
  const pools = pagedTable(
    "/v1/pools",
    signal,
    ["Of", "Size", "Wanted on each node", "Ready"],
    (pool) => [pool.template ?? pool.snapshot_id, sizeOf(pool.resources ?? {}) || dim("its own"), pool.size, pool.ready],
    "This project has set none. Each node keeps warm VMs of the default template by itself.",
  );
  const explain = (error) => (error.status === 403 ? fill(nodes.element, dim(error.message)) : showProblem(error));
  every(3000, signal, () => Promise.all([nodes.refresh().catch(explain), pools.refresh()]));
  return [card("Nodes", [], nodes.element), card("Warm pools", [], pools.element)];
}
