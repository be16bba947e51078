// Images and sounds for the next message: chosen, dropped or pasted. A file is { name, url }, with a data: URI.
import { byId, element, iconButton, toast } from "./dom.js";

const READ_AS_IS = ["image/jpeg", "image/png", "image/webp"];
const LARGE_IMAGE = 2 << 20; // bytes; every request repeats the conversation's files, and may have 32 MiB
const LARGEST_FILE = 20 << 20;
const LONGEST_SIDE = 2560;

const kindOf = ({ type, name }) =>
  type.startsWith("image/")
    ? "vision"
    : type.startsWith("audio/") || /\.(flac|og[ga]|opus)$/i.test(name)
    ? "audio"
    : "";

function dataUri(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("it cannot be read"));
    reader.readAsDataURL(blob);
  });
}

// What is large, or in a format that only the browser reads, is sent as a JPEG.
async function readImage(file) {
  const picture = await createImageBitmap(file).catch(() => {
    throw new Error("it is damaged, or in a format that this browser does not read; use JPEG, PNG or WebP");
  });
  if (READ_AS_IS.includes(file.type) && file.size <= LARGE_IMAGE) return await dataUri(file);
  const scale = Math.min(1, LONGEST_SIDE / Math.max(picture.width, picture.height));
  const [width, height] = [picture.width, picture.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", { width, height }), pen = canvas.getContext("2d");
  Object.assign(pen, { fillStyle: "white", imageSmoothingQuality: "high" }).fillRect(0, 0, width, height);
  pen.drawImage(picture, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.92);
}

async function read(file, modalities) {
  const kind = kindOf(file);
  if (!kind) throw new Error("only images and audio can be sent");
  if (modalities[kind] === false) throw new Error(`this model takes no ${kind === "audio" ? "audio" : "images"}`);
  if (file.size === 0) throw new Error("it is empty");
  if (kind === "vision") return await readImage(file);
  if (file.size > LARGEST_FILE) throw new Error(`it has more than ${LARGEST_FILE >> 20} MiB`);
  return await dataUri(file.type.startsWith("audio/") ? file : new Blob([file], { type: "audio/ogg" }));
}

export function fileView({ name, url }, ...buttons) {
  const shown = url.startsWith("data:image/") ? element("img", { src: url, alt: name }) : element("span", {}, name);
  return element("li", { title: name }, shown, ...buttons);
}

// The files that wait in the composer, apart for each conversation. Sends "change" whenever they differ.
export class Tray extends EventTarget {
  #waiting = new Map();
  #openId = "";
  #modalities = {};
  #reading = 0;

  constructor() {
    super();
    const chooser = byId("chooser");
    byId("attach").addEventListener("click", () => chooser.click());
    chooser.addEventListener("change", () => {
      this.#add([...chooser.files]);
      chooser.value = "";
    });
    // Office programs put a picture of the copied text beside the text itself.
    byId("input").addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
      event.preventDefault();
      this.#add([...files]);
    });
    const main = document.querySelector("main");
    for (const name of ["dragover", "dragleave", "drop"]) {
      main.addEventListener(name, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        byId("composer").classList.toggle("target", name === "dragover");
        if (name === "drop") this.#add([...event.dataTransfer.files]);
      });
    }
  }

  get files() {
    return this.#waiting.get(this.#openId) ?? [];
  }

  get isReading() {
    return this.#reading > 0;
  }

  get holdsAny() {
    return [...this.#waiting.values()].some((files) => files.length > 0);
  }

  // As /props has them. What is not known is left to the server to refuse.
  accept(modalities) {
    this.#modalities = modalities;
    const types = [modalities.vision !== false && "image/*", modalities.audio !== false && "audio/*"].filter(Boolean);
    byId("chooser").accept = types.join();
    byId("attach").hidden = types.length === 0;
  }

  open(id) {
    this.#openId = id;
    this.#set(id, this.files);
  }

  take() {
    const { files } = this;
    this.#set(this.#openId, []);
    return files;
  }

  async #add(files) {
    const id = this.#openId;
    this.#reading++;
    for (const file of files) {
      try {
        const url = await read(file, this.#modalities);
        this.#set(id, [...this.#waiting.get(id) ?? [], { name: file.name, url }]);
      } catch (error) {
        toast(`${file.name} was not added: ${error.message}.`);
      }
    }
    this.#reading--;
    this.dispatchEvent(new Event("change"));
  }

  #set(id, files) {
    this.#waiting.set(id, files);
    const remove = (file) => {
      this.#set(this.#openId, this.files.filter((other) => other !== file));
      byId("input").focus();
    };
    const view = (file) => fileView(file, iconButton("delete", `Remove ${file.name}`, () => remove(file)));
    byId("tray").replaceChildren(...this.files.map(view));
    this.dispatchEvent(new Event("change"));
  }
}
