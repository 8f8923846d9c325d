// Making elements. A string is only ever a text node here, so nothing from the API or a guest can become markup.

function build(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, properties = {}, ...children) => build(document.createElement(tag), properties, children);
export const svg = (tag, properties, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

export function showProblem(error) {
  if (error?.name === "AbortError") return;
  const banner = document.getElementById("problem");
  banner.textContent = error?.message ?? "";
  banner.hidden = !error;
}

// It is disabled while its action runs, and a failure is shown.
export function button(label, action, properties = {}) {
  const element = h("button", { type: "button", ...properties }, label);
  element.onclick = async () => {
    element.disabled = true;
    showProblem(null);
    try {
      await action();
    } catch (error) {
      showProblem(error);
    }
    element.disabled = false;
  };
  return element;
}

export const dim = (...text) => h("span", { class: "dim" }, text);
export const end = (...children) => h("span", { class: "bar end" }, children);
export const stateOf = (state) => h("span", { class: `state ${state}` }, state);
export const linkTo = (sandbox) => h("a", { href: `#/sandboxes/${sandbox.id}` }, sandbox.name ?? sandbox.id);

export const card = (title, controls, ...content) =>
  h("section", { "aria-label": title }, h("div", { class: "bar" }, h("h2", {}, title), end(controls)), content);

export function table(headings, rows, empty) {
  if (!rows.length) return dim(empty);
  const row = (tag) => (cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("table", {}, h("thead", {}, row("th")(headings)), h("tbody", {}, rows.map(row("td"))));
}

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  const value = count / 1024 ** power;
  return `${value.toFixed(power && value < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const mebibytes = (count) => bytes(count * 2 ** 20);
export const sizeOf = ({ vcpu, memory_mib: memory }) =>
  [vcpu && `${vcpu} vCPU`, memory && mebibytes(memory)].filter(Boolean).join(", ");

export function when(text) {
  const time = new Date(text);
  const isToday = time.toDateString() === new Date().toDateString();
  return h("time", { class: "dim", title: text }, isToday ? time.toLocaleTimeString() : time.toLocaleString());
}
