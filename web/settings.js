// The settings dialog. A change takes effect as it is typed.
import { byId, element, hasTouchKeyboard, toast } from "./dom.js";
import { preferences } from "./preferences.js";

// By the name that requests use. An empty field leaves the value to the server.
const SAMPLING = {
  temperature: { label: "Temperature", min: 0, step: "any" },
  top_k: { label: "Top-k", min: 0 },
  top_p: { label: "Top-p", min: 0, max: 1, step: "any" },
  min_p: { label: "Min-p", min: 0, max: 1, step: "any" },
  repeat_penalty: { label: "Repeat penalty", min: 0.01, step: "any" },
  presence_penalty: { label: "Presence penalty", min: -2, max: 2, step: "any" },
  max_tokens: { label: "Token limit", min: 1, max: 2 ** 31 - 1, unset: "none" },
  seed: { label: "Seed", min: 0, max: 2 ** 32 - 2, unset: "random" },
};

const dialog = byId("settings"), form = dialog.querySelector("form"), fields = form.elements;

export function samplingOptions() {
  const options = {};
  for (const name of Object.keys(SAMPLING)) {
    const value = Number.parseFloat(preferences.get(name));
    if (Number.isFinite(value)) options[name] = value;
  }
  const thinking = preferences.get("thinking");
  if (thinking) options.chat_template_kwargs = { enable_thinking: thinking === "on" };
  return options;
}

function applyTheme() {
  document.documentElement.dataset.theme = preferences.get("theme");
}

export function showDefaults(defaults) {
  for (const [name, { unset }] of Object.entries(SAMPLING)) {
    fields[name].placeholder = unset ?? (Number.isFinite(defaults[name]) ? Number(defaults[name].toPrecision(4)) : "");
  }
}

// `conversation` is the open one, whose own system prompt the dialog then edits.
export function openSettings(conversation, focus = hasTouchKeyboard() ? "done" : "system") {
  if (dialog.open) return;
  for (const field of fields) if (field.name) field.value = preferences.get(field.name);
  if (conversation) fields.system.value = conversation.system;
  byId("system-scope").textContent = conversation ? "for this conversation" : "for new conversations";
  dialog.showModal();
  fields[focus].focus();
}

// setSystem(text) gives whether an open conversation took the prompt.
export function setUpSettings({ setSystem, onClose }) {
  for (const [name, { label, min, max, step }] of Object.entries(SAMPLING)) {
    byId("sampling").append(element("label", {}, label, element("input", { type: "number", name, min, max, step })));
  }
  let refused = false;
  form.addEventListener("input", ({ target }) => {
    if (!target.validity.valid || (target.name === "system" && setSystem(target.value))) return;
    if (!preferences.set(target.name, target.name === "api_key" ? target.value.trim() : target.value)) refused = true;
    applyTheme();
  });
  byId("reset-sampling").addEventListener("click", () => {
    for (const name of [...Object.keys(SAMPLING), "thinking"]) preferences.set(name, fields[name].value = "");
  });
  dialog.addEventListener("cancel", (event) => form.reportValidity() || event.preventDefault());
  dialog.addEventListener("close", () => {
    if (refused) toast("The browser would not store the settings. They last until this page closes.");
    refused = false;
    onClose();
  });
  addEventListener("storage", applyTheme);
  applyTheme();
}
