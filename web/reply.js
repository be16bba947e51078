// Streams replies into conversations, one at a time in each.
import { streamChat } from "./api.js";
import { addMessage, chatMessages } from "./conversation.js";

const SAVE_INTERVAL = 1000; // ms; the most of a reply that a crash can lose

export const running = new Map(); // by the conversation's id: {message, stop}

function absorb(message, { choices, timings, usage, model }) {
  const { delta, finish_reason } = choices?.[0] ?? {};
  message.content += delta?.content ?? "";
  if (delta?.reasoning_content) message.reasoning = (message.reasoning ?? "") + delta.reasoning_content;
  if (typeof model === "string") message.model = model;
  if (finish_reason) message.finish = String(finish_reason);
  const figures = {
    tokens: usage?.completion_tokens ?? timings?.predicted_n,
    speed: timings?.predicted_n > 1 && timings.predicted_per_second, // one token has no rate
    context: usage?.total_tokens ?? (timings && (timings.cache_n ?? 0) + timings.prompt_n + timings.predicted_n),
  };
  for (const [name, value] of Object.entries(figures)) if (Number.isFinite(value)) message[name] = value;
}

// Answers the message with the id `parent`. Gives the reply, and the error if there was one.
export async function reply(library, conversation, parent, options, onProgress) {
  const message = addMessage(conversation, parent, "assistant", ""), controller = new AbortController();
  // Deleting a conversation stops its reply, whose last save must not bring it back.
  const save = () => controller.signal.reason !== "deleted" && library.save(conversation);
  const timer = setInterval(save, SAVE_INTERVAL);
  running.set(conversation.id, { message, stop: (reason) => controller.abort(reason) });
  save();
  let error;
  try {
    for await (const chunk of streamChat({ ...options, messages: chatMessages(conversation) }, controller.signal)) {
      absorb(message, chunk);
      onProgress();
    }
    message.finish ??= "stop";
  } catch (caught) {
    if (controller.signal.aborted) message.finish ??= "stopped";
    else if (!message.finish) Object.assign(message, { finish: "error", error: (error = caught).message });
    controller.abort();
  }
  clearInterval(timer);
  running.delete(conversation.id);
  save();
  return { message, error };
}
