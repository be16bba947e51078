// The list of conversations, and their search, export, import and deletion.
import { fault, fromFile, toFile } from "./conversation.js";
import { byId, count, download, element, iconButton, setChildren, textButton, toast } from "./dom.js";
import { running } from "./reply.js";

const DAY = 86_400_000;
const MAX_IMPORT = 256 * 2 ** 20;

function period(time) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - time) / DAY);
  return days <= 0 ? "Today" : days === 1 ? "Yesterday" : days <= 7 ? "Past week" : "Earlier";
}

function mentions({ title, messages }, query) {
  return [title, ...messages.map(({ content }) => content)].some((text) => text.toLowerCase().includes(query));
}

export class Sidebar {
  #nodes = new Map();
  #openId;

  constructor(library) {
    this.library = library;
    byId("search").addEventListener("input", () => this.show(this.#openId));
    byId("export-all").addEventListener("click", () => this.exportAll());
    byId("import").addEventListener("click", () => byId("import-file").click());
    byId("import-file").addEventListener("change", async ({ target }) => {
      for (const file of [...target.files]) {
        await this.#import(file).catch((error) => toast(`Could not import ${file.name}: ${error.message}.`));
      }
      target.value = "";
    });
  }

  show(openId) {
    this.#openId = openId;
    const query = byId("search").value.trim().toLowerCase(), nodes = new Map();
    const add = (key, create) => nodes.set(key, nodes.get(key) ?? this.#nodes.get(key) ?? create()).get(key);
    const heading = (text) => add(text, () => element("h2", {}, text));

    const found = [...this.library.conversations.values()].filter((one) => !query || mentions(one, query));
    for (const { id, title, updated } of found.sort((a, b) => b.updated - a.updated)) {
      heading(period(updated));
      const row = add(JSON.stringify([id, title]), () => this.#row(id, title));
      row.firstChild.setAttribute("aria-current", id === openId ? "page" : "false");
      row.classList.toggle("writing", running.has(id));
    }
    if (found.length === 0) heading(query ? "Nothing found" : "No conversations yet");
    for (const [id, entry] of this.library.unreadable) {
      heading("Cannot be opened");
      add(entry, () => this.#unreadableRow(id, entry));
    }
    this.#nodes = nodes;
    setChildren(byId("conversations"), [...nodes.values()]);
  }

  exportAll() {
    download(`puna-conversations-${new Date().toISOString().slice(0, 10)}`, ".json", toFile(this.library.records()));
  }

  #row(id, title) {
    const link = element(
      "a",
      { href: `#${encodeURIComponent(id.toWellFormed?.() ?? id)}`, title, dir: "auto" },
      title || "Untitled",
    );
    return element("div", { class: "row" }, link, iconButton("delete", `Delete ${title}`, () => this.#delete(id)));
  }

  #unreadableRow(id, { record, reason }) {
    const title = typeof record?.title === "string" ? record.title : "Damaged record";
    return element(
      "div",
      { class: "row unreadable" },
      element("span", {}, title, element("small", {}, `Kept as it is: ${reason}.`)),
      iconButton("download", `Export ${title}`, () => download(title, ".json", toFile([record]))),
      iconButton("delete", `Delete ${title}`, () => confirm(`Delete “${title}” for good?`) && this.#delete(id)),
    );
  }

  async #delete(id) {
    const conversation = this.library.conversations.get(id);
    running.get(id)?.stop("deleted");
    try {
      await this.library.remove(id);
    } catch (error) {
      return toast(`Could not delete the conversation: ${error.message}`);
    }
    if (!conversation) return;
    const undo = textButton("Undo", () => this.library.add(conversation));
    toast(`Deleted “${conversation.title}”.`, undo);
    undo.focus();
  }

  async #import(file) {
    if (file.size > MAX_IMPORT) throw new Error(`it is larger than ${MAX_IMPORT / 2 ** 20} MiB`);
    // Unlike file.text(), this honours a byte order mark for UTF-16.
    const text = await new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve(reader.result);
      reader.onerror = () => reject(reader.error);
      reader.readAsText(file);
    });
    const records = fromFile(text), sound = records.filter((record) => !fault(record));
    for (const record of sound) await this.library.add(record);
    const first = records.findIndex(fault), skipped = records.length - sound.length;
    const left = skipped ? ` Left out ${skipped}, such as number ${first + 1}: ${fault(records[first])}.` : "";
    toast(`Imported ${count(sound.length, "conversation")}.${left}`);
  }
}
