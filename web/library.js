// All conversations: in memory, in IndexedDB, and in step with other tabs. Sends "change" whenever they differ.
import { disagree, fault, merge, newId } from "./conversation.js";

const STORE = "conversations";

function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("puna", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE);
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

export class Library extends EventTarget {
  conversations = new Map();
  unreadable = new Map(); // records that are damaged or too new; only the user may remove them
  unsaved = new Map(); // for each conversation that the browser refused to store, the error
  loadError = null;
  #writes = 0;
  #database = null;
  #tabs = new BroadcastChannel("puna");

  get hasUnwritten() {
    return this.#writes > 0 || this.unsaved.size > 0;
  }

  async load() {
    this.#tabs.onmessage = ({ data }) => this.#read(data);
    await this.#read();
  }

  // Merges with the stored copy inside one transaction, so that another tab's messages are never overwritten.
  async save(conversation) {
    const { id } = conversation;
    this.conversations.set(id, conversation);
    this.#writes++;
    this.#changed();
    try {
      await this.#transact("readwrite", (store, then) =>
        then(store.get(id), (stored) => {
          if (this.conversations.get(id) !== conversation) return;
          if (stored !== undefined && this.#fault(id, stored)) {
            const aside = newId();
            store.put(stored, aside);
            this.unreadable.set(aside, { record: stored, reason: this.#fault(id, stored) });
          } else if (stored) merge(conversation, stored);
          store.put(conversation, id);
        }));
      this.unsaved.delete(id);
      this.unreadable.delete(id);
      this.#tabs.postMessage(id);
    } catch (error) {
      if (this.conversations.has(id)) this.unsaved.set(id, error);
    }
    this.#writes--;
    this.#changed();
  }

  async saveUnsaved() {
    await Promise.all([...this.unsaved.keys()].map((id) => this.save(this.conversations.get(id))));
  }

  async remove(id) {
    const conversation = this.conversations.get(id);
    this.conversations.delete(id); // first, to call off the saves that are under way
    try {
      await this.#transact("readwrite", (store) => store.delete(id));
    } catch (error) {
      if (!this.unsaved.has(id)) {
        if (conversation) this.conversations.set(id, conversation);
        throw error;
      }
    }
    this.unreadable.delete(id);
    this.unsaved.delete(id);
    this.#tabs.postMessage(id);
    this.#changed();
    await this.saveUnsaved();
  }

  // Takes in a sound record from a file. It may add to a conversation, but replaces no message.
  async add(record) {
    const own = this.conversations.get(record.id);
    if (!own) return await this.save(record);
    if (disagree(own, record)) return await this.save({ ...record, id: newId(), title: `${record.title} (imported)` });
    merge(own, record);
    await this.save(own);
  }

  records() {
    return [...this.conversations.values(), ...Array.from(this.unreadable.values(), ({ record }) => record)];
  }

  #fault(id, record) {
    return fault(record) ?? (record.id === id ? undefined : "it is filed under the wrong name");
  }

  // Reads one record, or all.
  async #read(only) {
    try {
      await this.#transact("readonly", (store, then) =>
        then(store.getAllKeys(only), (ids) => {
          for (const id of ids) {
            then(store.get(id), (record) => this.#take(id, record), (error) => this.#lost(id, error));
          }
          if (only === undefined || ids.length > 0 || this.unsaved.has(only)) return;
          this.conversations.delete(only);
          this.unreadable.delete(only);
        }));
    } catch (error) {
      this.loadError = error;
    }
    this.#changed();
  }

  #lost(id, error) {
    this.unreadable.set(id, { record: null, reason: `the browser cannot read it (${error.message})` });
  }

  #take(id, record) {
    const reason = this.#fault(id, record), own = this.conversations.get(id);
    if (reason) return this.unreadable.set(id, { record, reason });
    this.unreadable.delete(id);
    if (own) merge(own, record);
    else this.conversations.set(id, record);
  }

  // `work` gets the store and then(request, use, recover), which continues within the transaction.
  async #transact(mode, work) {
    let transaction;
    try {
      const database = await (this.#database ??= openDatabase());
      database.onversionchange = () => database.close();
      transaction = database.transaction(STORE, mode);
    } catch (error) {
      this.#database = null; // the next attempt opens it anew
      throw error;
    }
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error ?? new Error("the browser gave no reason"));
      work(transaction.objectStore(STORE), (request, use, recover) => {
        request.onsuccess = () => use(request.result);
        request.onerror = recover && ((event) => {
          event.preventDefault();
          recover(request.error);
        });
      });
    });
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
