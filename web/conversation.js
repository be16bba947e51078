// A conversation as it is stored and exported; docs/web.md has the format.
// Its messages form a tree that only grows: an edit or a new reply is a sibling of the old one. Two copies of a
// conversation can therefore be merged without loss.

const FORMAT = "puna-conversations";
const VERSION = 1;
const TITLE_LENGTH = 60;

// crypto.randomUUID is missing from pages served over plain HTTP.
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(10)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export function newConversation(firstText, system) {
  const letters = [...firstText.trim().slice(0, 1000).replace(/\s+/g, " ")];
  const title = letters.slice(0, TITLE_LENGTH).join("") + (letters.length > TITLE_LENGTH ? "…" : "");
  const now = Date.now();
  return { version: VERSION, id: newId(), title, system, edited: now, updated: now, current: null, messages: [] };
}

export function addMessage(conversation, parent, role, content, files = []) {
  const message = { id: newId(), parent, role, content, ...(files.length > 0 && { files }) };
  conversation.messages.push(message);
  conversation.current = message.id;
  conversation.updated = Date.now();
  return message;
}

const isSaid = (message) => message.content || message.files;
const isEmpty = (message) => !isSaid(message) && !message.reasoning;

// The branch on show: from the root to the current message, and on through the newest child of each.
export function branch({ messages, current }) {
  const byId = new Map(messages.map((message) => [message.id, message]));
  const newestChild = new Map(messages.map((message) => [message.parent, message]));
  const path = [];
  for (let message = byId.get(current); message; message = byId.get(message.parent)) path.push(message);
  path.reverse();
  for (let child; (child = newestChild.get(path.at(-1)?.id ?? null));) path.push(child);
  return path;
}

// The message and its alternatives, oldest first, without the attempts that came to nothing.
export function versions({ messages }, message) {
  const matters = (other) => other === message || !isEmpty(other) || messages.some(({ parent }) => parent === other.id);
  return messages.filter((other) => other.parent === message.parent && matters(other));
}

function filePart({ url }) {
  if (url.startsWith("data:image/")) return { type: "image_url", image_url: { url } };
  return { type: "input_audio", input_audio: { data: url.slice(url.indexOf(",") + 1) } };
}

function withFiles({ files, ...turn }) {
  if (!files?.length) return turn;
  return {
    ...turn,
    content: [...files.map(filePart), ...(turn.content ? [{ type: "text", text: turn.content }] : [])],
  };
}

// The branch as the server takes it. Many templates insist that roles alternate, so a failed reply leaves no gap.
export function chatMessages(conversation) {
  const turns = conversation.system.trim() ? [{ role: "system", content: conversation.system }] : [];
  for (const { role, content, reasoning, files = [] } of branch(conversation).filter(isSaid)) {
    const last = turns.at(-1);
    if (last?.role !== role) turns.push({ role, content, reasoning_content: reasoning || undefined, files });
    else Object.assign(last, { content: `${last.content}\n\n${content}`, files: [...last.files, ...files] });
  }
  return turns.map(withFiles);
}

const progress = (message) => message.content.length + (message.reasoning?.length ?? 0) + (message.finish ? 1 : 0);

// Adds to `target` whatever `other`, a copy of the same conversation, has more of.
export function merge(target, other) {
  const own = new Map(target.messages.map((message) => [message.id, message]));
  for (const message of other.messages) {
    if (!own.has(message.id)) target.messages.push(message);
    else if (progress(message) > progress(own.get(message.id))) Object.assign(own.get(message.id), message);
  }
  if (other.edited > target.edited) {
    Object.assign(target, { title: other.title, system: other.system, edited: other.edited });
  }
  target.updated = Math.max(target.updated, other.updated);
}

// Whether the two give different texts for one message, as after a file was changed by hand.
export function disagree(one, other) {
  const own = new Map(one.messages.map((message) => [message.id, message]));
  const differ = (a = "", b = "") => !a.startsWith(b) && !b.startsWith(a);
  return other.messages.some(({ id, content, reasoning }) => {
    return own.has(id) && (differ(content, own.get(id).content) || differ(reasoning, own.get(id).reasoning));
  });
}

const CONVERSATION_FIELDS = { id: "string", title: "string", system: "string", edited: "number", updated: "number" };
const MESSAGE_FIELDS = {
  id: "string",
  content: "string",
  reasoning: "string?",
  model: "string?",
  finish: "string?",
  error: "string?",
  tokens: "number?",
  speed: "number?",
  context: "number?",
};

function wrongField(object, fields) {
  const fits = (value, type) => type.startsWith(typeof value) || (value === undefined && type.endsWith("?"));
  return Object.keys(fields).find((name) => !fits(object?.[name], fields[name]));
}

// Only data: URIs, so that showing an imported conversation fetches nothing.
const isFile = (file) => !wrongField(file, { name: "string", url: "string" }) && /^data:(image|audio)\//.test(file.url);
const areFiles = (files) => files === undefined || (Array.isArray(files) && files.every(isFile));

// Says why a record cannot be used, if it cannot.
export function fault(record) {
  if (record?.version > VERSION) return "it is from a newer version of Puna";
  if (record?.version !== VERSION) return 'it has no valid "version"';
  const field = Array.isArray(record.messages) ? wrongField(record, CONVERSATION_FIELDS) : "messages";
  if (field) return `it has no valid "${field}"`;
  const earlier = new Set([null]);
  for (const message of record.messages) {
    const field = wrongField(message, MESSAGE_FIELDS) || (earlier.has(message.id) && "id") ||
      (!earlier.has(message.parent) && "parent") || (!["user", "assistant"].includes(message.role) && "role") ||
      (!areFiles(message.files) && "files");
    if (field) return `its message ${earlier.size} has no valid "${field}"`;
    earlier.add(message.id);
  }
}

export function toFile(conversations) {
  return JSON.stringify({ format: FORMAT, version: VERSION, conversations }, null, 2) + "\n";
}

// Gives the file's records, still unchecked.
export function fromFile(text) {
  let file;
  try {
    file = JSON.parse(text);
  } catch (error) {
    throw new Error(`it is not JSON (${error.message})`);
  }
  if (file?.format === FORMAT && file.version > VERSION) throw new Error("it is from a newer version of Puna");
  if (file?.format !== FORMAT || file.version !== VERSION || !Array.isArray(file.conversations)) {
    throw new Error("it is not an export of Puna's conversations");
  }
  return file.conversations;
}

export function toMarkdown(conversation) {
  const parts = [`# ${conversation.title}`];
  if (conversation.system) parts.push("## System", conversation.system);
  for (const { role, content, files = [] } of branch(conversation).filter(isSaid)) {
    parts.push(role === "user" ? "## User" : "## Assistant", ...files.map(({ name }) => `(File: ${name})`), content);
  }
  return parts.filter(Boolean).join("\n\n") + "\n";
}
