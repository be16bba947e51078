// Short strings that the browser keeps. Each has a key of its own, so that tabs do not undo each other's changes.

const PREFIX = "puna.1.";

// What the browser will not store, being full or forbidden to, lasts until the page closes.
function keptIn(storageName) {
  const refused = new Map();
  return {
    get(name) {
      try {
        return refused.get(name) ?? globalThis[storageName].getItem(PREFIX + name) ?? "";
      } catch {
        return "";
      }
    },
    // Gives whether the value was stored.
    set(name, value) {
      try {
        if (value === "") globalThis[storageName].removeItem(PREFIX + name);
        else globalThis[storageName].setItem(PREFIX + name, value);
        refused.delete(name);
      } catch {
        refused.set(name, value);
      }
      return !refused.has(name);
    },
  };
}

export const preferences = keptIn("localStorage");
export const drafts = keptIn("sessionStorage");
