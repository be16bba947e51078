// The choice of model. A router's models have a status, and load when they get a message.
import { byId } from "./dom.js";
import { preferences } from "./preferences.js";

const picker = byId("model");

// The user's last choice if it is still there, or else one that costs no load.
export function chooseModel(models) {
  return models.find(({ id }) => id === preferences.get("model")) ?? models.find(({ id }) => id === picker.value) ??
    models.find(({ status }) => status === "loaded") ?? models[0];
}

export function showModels(models) {
  const chosen = chooseModel(models);
  const labels = models.map(({ id, status }) => {
    const name = status ? id : id.split(/[/\\]/).at(-1);
    return status && status !== "unloaded" ? `${name} (${status})` : name;
  });
  // Replacing the options would close the list under the user's hand.
  const isSame = picker.length === models.length && models.every(({ id }, i) => picker[i].value === id);
  if (!isSame) picker.replaceChildren(...models.map(({ id }) => new Option("", id)));
  labels.forEach((label, i) => picker[i].text === label || (picker[i].text = label));
  picker.value = chosen?.id ?? "";
  picker.disabled = models.length < 2;
  picker.hidden = models.length === 0;
}
