// What a sandbox has tried to reach, with a button to allow what was refused.
import { every, get, send } from "./api.js";
import { button, card, dim, fill, h, stateOf, table, when } from "./dom.js";

// A name that was only looked up has the port of DNS, or none.
function ruleFor({ host, port }) {
  if (/^[\d.]+$/.test(host)) return { ip: host, ports: [port] };
  return [0, 53, 80, 443].includes(port) ? { domain: host } : { domain: host, ports: [port], protocol: "tcp" };
}

export function egressCard(view) {
  const content = h("div", { class: "scroll" });
  const added = new Set();
  let shown;

  async function allow(rule) {
    const policy = await get(`${view.path}/network-policy`);
    policy.egress.allow = [...(policy.egress.allow ?? []), rule];
    await send("PUT", `${view.path}/network-policy`, policy);
    added.add(JSON.stringify(rule));
    await refresh();
  }

  function rowOf(decision) {
    const rule = ruleFor(decision);
    const offer = added.has(JSON.stringify(rule)) ? dim("now allowed") : button("Allow this host", () => allow(rule));
    return [
      when(decision.time),
      h("span", { title: decision.reason }, decision.host, decision.port ? dim(`:${decision.port}`) : ""),
      stateOf(decision.decision),
      decision.decision === "deny" && decision.host && offer,
    ];
  }

  async function refresh() {
    const { data } = await get(`${view.path}/egress-log`, view.signal);
    const gist = `${data[0]?.time} ${added.size}`;
    if (gist !== shown) fill(content, table(["Time", "Host", "Decision", ""], data.map(rowOf), "It has not used the network."));
    shown = gist;
  }

  every(2000, view.signal, refresh);
  return card("Egress", [], content);
}
