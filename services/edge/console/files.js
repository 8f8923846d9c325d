// A sandbox's files: browsing, reading, downloading and uploading.
import { request, send } from "./api.js";
import { button, bytes, card, dim, fill, h, showProblem, table, when } from "./dom.js";

const PREVIEW_BYTES = 65536;
// A download passes through the page's memory.
const DOWNLOAD_BYTES = 1 << 30;

export function filesCard(view) {
  const place = h("input", { "aria-label": "Directory", value: "/root" });
  const content = h("div", { class: "scroll" }, dim("Browsing wakes the sandbox."));
  const fileUrl = (path) => `${view.path}/files?path=${encodeURIComponent(path)}`;
  const link = (label, action) => button(label, action, { class: "link" });

  async function download(entry) {
    if (entry.size_bytes > DOWNLOAD_BYTES) throw new Error("The file is over 1 GiB; use `berth cp`.");
    const data = await (await request("GET", fileUrl(entry.path))).blob();
    const href = URL.createObjectURL(data.slice(0, data.size, "application/octet-stream"));
    h("a", { href, download: entry.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }

  async function preview(entry) {
    const isLong = entry.size_bytes > PREVIEW_BYTES;
    const response = await request("GET", fileUrl(entry.path), { headers: isLong ? { Range: `bytes=0-${PREVIEW_BYTES - 1}` } : {} });
    fill(
      content,
      h("div", { class: "bar" }, link("Back", () => list(place.value)), entry.name, isLong && dim(`the first ${bytes(PREVIEW_BYTES)}`)),
      h("pre", {}, (await response.text()).slice(0, PREVIEW_BYTES)),
    );
  }

  function rowOf(entry) {
    const isFile = entry.file_type === "file";
    const name = entry.file_type === "directory" ? `${entry.name}/` : entry.name;
    return [
      [link(name, () => (isFile ? preview(entry) : list(entry.path))), entry.symlink_target && dim(` \u2192 ${entry.symlink_target}`)],
      isFile && bytes(entry.size_bytes),
      when(entry.modified_at),
      isFile && button("Download", () => download(entry)),
    ];
  }

  async function list(path, cursor) {
    const page = await send("POST", `${view.path}/files:list`, { path, cursor, limit: 500 });
    place.value = path;
    const up = [link("../", () => list(path.replace(/\/?[^/]+\/*$/, "") || "/")), "", "", ""];
    fill(
      content,
      table(["Name", "Size", "Modified", ""], [...(path === "/" ? [] : [up]), ...page.data.map(rowOf)], "It is empty."),
      page.next_cursor && button("More", () => list(path, page.next_cursor)),
    );
  }

  async function upload() {
    for (const file of chooser.files) await request("PUT", fileUrl(`${place.value}/${file.name}`), { body: file });
    chooser.value = "";
    await list(place.value);
  }

  const chooser = h("input", { type: "file", multiple: true, hidden: true, onchange: () => upload().catch(showProblem) });
  const browse = button("Browse", () => list(place.value));
  place.onkeydown = (event) => event.key === "Enter" && browse.click();
  return card("Files", [place, browse, button("Upload", () => chooser.click()), chooser], content);
}
