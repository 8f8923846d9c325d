// A sandbox's use of CPU, memory, disk and network, since its page was opened.
import { every, get } from "./api.js";
import { bytes, card, dim, fill, h, svg } from "./dom.js";

const PERIOD_MS = 1000;
const POINTS = 60;

function chart(title, text, values, top) {
  const start = POINTS - values.length + 1;
  const points = values.map((value, at) => `${start + at},${(100 - 98 * Math.min(value / top, 1)).toFixed(1)}`).join(" ");
  return h(
    "figure",
    {},
    h("figcaption", {}, dim(title), text),
    svg(
      "svg",
      { viewBox: `1 0 ${POINTS - 1} 101`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}: ${text}` },
      svg("polygon", { points: `${start},101 ${points} ${POINTS},101` }),
      svg("polyline", { points }),
    ),
  );
}

function draw(samples) {
  const last = samples.at(-1);
  // Counters begin again when the guest does.
  const perSecond = (count) =>
    samples.slice(1).map((sample, at) => {
      const seconds = (Date.parse(sample.sampled_at) - Date.parse(samples[at].sampled_at)) / 1000;
      return Math.max(count(sample) - count(samples[at]), 0) / (seconds || 1);
    });
  const cpu = perSecond((sample) => sample.cpu.used_ms).map((ms) => Math.min(ms / 10 / (last.cpu.vcpu || 1), 100));
  const traffic = perSecond((sample) => sample.network.received_bytes + sample.network.sent_bytes);
  const share = (title, part) =>
    chart(
      title,
      `${bytes(last[part].used_bytes)} of ${bytes(last[part].total_bytes)}`,
      samples.slice(1).map((sample) => sample[part].used_bytes),
      last[part].total_bytes || 1,
    );
  return [
    chart("CPU", `${Math.round(cpu.at(-1))}%`, cpu, 100),
    share("Memory", "memory"),
    share("Disk", "disk"),
    chart("Network", `${bytes(traffic.at(-1))}/s`, traffic, Math.max(...traffic, 1024)),
  ];
}

export function chartsCard(view) {
  const charts = h("div", { class: "charts" }, dim("Shown while it runs."));
  const samples = [];
  every(PERIOD_MS, view.signal, async () => {
    // It fails when the sandbox has just stopped running, which the heading then says.
    const sample = view.sandbox?.state === "running" && (await get(`${view.path}/stats`, view.signal).catch(() => null));
    if (!sample) return;
    if (samples.push(sample) > POINTS + 1) samples.shift();
    if (samples.length > 1) fill(charts, draw(samples));
  });
  return card("Resources", [], charts);
}
