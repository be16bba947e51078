#!/usr/bin/env python3
"""Print src/quant/codewords.h, from the tables of the `gguf` package.

make_codebooks.py > src/quant/codewords.h
"""

import numpy as np
from gguf import quants

HEAD = """\
/* Written by scripts/make_codebooks.py. The codebooks of the IQ types, as lists that fit any kind of array;
 * codebooks.h says how to read them. */
#pragma once

/* clang-format off */"""
PER_LINE = 14


def codewords(name: str) -> list[int]:
    """Each codeword as 16 bits: the ranks of its values among the book's, the first in the lowest bits."""
    book = getattr(quants, name)
    book.init_grid()
    ranks = np.searchsorted(book.grid_map, book.grid.reshape(book.grid_shape))
    shifts = np.arange(0, 16, 16 // ranks.shape[1])
    return [int(word) for word in (ranks << shifts).sum(axis=1)]


def main() -> None:
    print(HEAD)
    for name in ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"):
        words = [f"0x{word:04x}" for word in codewords(name)]
        lines = [", ".join(words[at : at + PER_LINE]) for at in range(0, len(words), PER_LINE)]
        print(f"#define PUNA_{name}_CODEWORDS \\\n    " + ", \\\n    ".join(lines) + "\n")
    print("/* clang-format on */")


if __name__ == "__main__":
    main()
