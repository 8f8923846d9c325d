// Signing in, and which page the address names.
import { key, request } from "./api.js";
import { card, dim, fill, h, showProblem } from "./dom.js";
import { nodesPage, sandboxesPage, templatesPage } from "./lists.js";
import { sandboxPage } from "./sandbox.js";

function signInPage() {
  const input = h("input", { type: "password", "aria-label": "API key", placeholder: "e2b_...", required: true });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await request("GET", "/v1/sandboxes?limit=1", { headers: { Authorization: `Bearer ${input.value.trim()}` } });
      key.set(input.value.trim());
      show();
    } catch (error) {
      showProblem(error);
    }
  }
  const form = h("form", { class: "bar", onsubmit }, input, h("button", {}, "Sign in"));
  const hint = h("p", {}, dim("It takes an API key, such as the one that ", h("code", {}, "berth env"), " prints."));
  return h("div", { class: "sign-in" }, card("Sign in", [], form, hint));
}

let leaving;

function show() {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const sandbox = location.hash.match(/^#\/sandboxes\/(sbx_[a-z0-9]+)$/)?.[1];
  const page = !key.get()
    ? signInPage
    : sandbox
      ? sandboxPage
      : ({ "#/templates": templatesPage, "#/nodes": nodesPage }[location.hash] ?? sandboxesPage);
  showProblem(null);
  document.querySelector("nav").hidden = !key.get();
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === (sandbox ? "#/" : location.hash || "#/") ? "page" : null;
  fill(document.querySelector("main"), page(signal, sandbox));
}

document.getElementById("sign-out").onclick = key.forget;
document.getElementById("problem").onclick = () => showProblem(null);
addEventListener("hashchange", show);
show();
