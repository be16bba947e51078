// Reads a JSON list of Markdown texts, and writes the list of their trees.
import { parseMarkdown } from "../../web/markdown/blocks.js";

console.log(JSON.stringify((await new Response(Deno.stdin.readable).json()).map(parseMarkdown)));
