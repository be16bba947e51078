// The server's routes. Addresses are relative, so the page works under any prefix.
import { preferences } from "./preferences.js";

let chatPath = "v1/chat/completions";

// `status` is HTTP's, or 0 if no answer came.
function failure(message, status = 0) {
  return Object.assign(new Error(message), { status });
}

async function request(path, options = {}) {
  const key = preferences.get("api_key");
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw failure("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw failure(key ? "The server refused the API key." : "The server needs an API key.", 401);
  }
  const { error } = await response.json().catch(() => null) ?? {};
  throw failure(String(error?.message ?? `The server answered with status ${response.status}.`), response.status);
}

const get = async (path) => (await request(path)).json();

// A router has the properties of a model only once that has loaded, and asking for them must not load it.
async function propertiesOf(model) {
  if (!["loaded", "sleeping"].includes(model?.status)) return {};
  return await get(`props?autoload=false&model=${encodeURIComponent(model.id)}`).catch(() => ({}));
}

// choose(models) gives the one to describe.
export async function describeServer(choose) {
  const [own, list] = await Promise.all(["props", "v1/models"].map(get));
  const models = (list.data ?? []).filter(({ status }) => status?.value !== "downloading").map(({ id, status }) => ({
    id: String(id),
    status: status?.failed ? "failed" : status?.value,
  }));
  const isRouter = own.role === "router", props = isRouter ? await propertiesOf(choose(models)) : own;
  chatPath = `v1/chat/completions${isRouter ? "?autoload=true" : ""}`;
  return {
    models,
    isRouter,
    modalities: props.modalities ?? {},
    contextSize: props.default_generation_settings?.n_ctx ?? 0,
    defaults: props.default_generation_settings?.params ?? {},
  };
}

// Gives each chunk of the reply. The server writes an event as one line.
export async function* streamChat(body, signal) {
  const response = await request(chatPath, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, stream: true, stream_options: { include_usage: true }, timings_per_token: true }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "";;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw failure("The connection closed before the reply was complete.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw failure(String(chunk.error.message), chunk.error.code);
      yield chunk;
    }
  }
}
