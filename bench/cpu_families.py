#!/usr/bin/env python3
"""Time other families than Llama's on the CPU, as cpu.py does. Each must be level with the faster peer.

A model keeps a whole pattern of its layers, and the same share of its vocabulary.
"""

import re
import sys
from pathlib import Path

import cpu
import synth_families

LAYERS = {
    cpu.Model("qwen35-4b", "Q4_K_M"): 4,
    cpu.Model("gemma3-4b", "Q4_K_M"): 6,
    cpu.Model("gpt-oss-20b", "MXFP4"): 2,
    cpu.Model("glm-4.7-flash", "Q4_K_M"): 4,  # a deepseek2; ik_llama.cpp loads V2 Lite only whole
}


class Table(cpu.Table):
    def path(self, model: cpu.Model) -> Path:
        path: Path = self.args.models / f"{model.shape}-{LAYERS[model]}-layers-{model.mix}.gguf"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            synth_families.write(f"{path}.part", model.shape, model.mix, layers=LAYERS[model], cut_vocabulary=True)
            Path(f"{path}.part").rename(path)
        return path

    def cells(self, test: cpu.Test) -> list[str]:
        best = [max(speeds) for speeds in self.rounds(test, cpu.tokens_per_second, self.args.rounds)]
        ratio = best[0] / max(best[1:])
        self.missed += ratio < test.floor
        return [*(f"{speed:.0f}" for speed in best), f"{ratio:.2f}x" if ratio >= test.floor else f"**{ratio:.2f}x**"]


def main() -> int:
    table = Table(cpu.arguments(__doc__).parse_args())
    print("| Model | Layers | Test | Puna | llama.cpp | ik_llama.cpp | Result |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for model, layers in LAYERS.items():
        for test in cpu.Test(model, "pp512", 1, prompt=512), cpu.Test(model, "tg128", 1, generated=128):
            if re.search(table.args.only, f"{model} {test.name}"):
                print("|", " | ".join([str(model), str(layers), test.name, *table.cells(test)]), "|", flush=True)
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
