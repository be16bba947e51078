import subprocess
import sys

import pytest
from conftest import ROOT


@pytest.mark.parametrize(
    ("path", "line", "words"),
    [
        ("engine/a.c", '#include "base/str.h"', None),
        ("base/a.c", "#include <sys/mman.h>", None),
        ("base/a.c", '#include "quant/type.h"', "a.c:2: includes quant/type.h, but base may not use quant"),
        ("backend/cuda/a.cu", "  #  include <engine/state.h>", "backend may not use engine"),
        ("sample/a.h", '#include "backend/backend.h"', "sample may not use backend"),
        ("graph/a.c", '#include "../cli/args.h"', "named from src/"),
        ("hub/a.c", "#include <unistd.h>", "only base"),
        ("novel/a.c", "", "add novel to the layers"),
    ],
)
def test_layers(tmp_path, path, line, words):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f"#include <string.h>\n{line}\n")
    done = subprocess.run([sys.executable, ROOT / "scripts/check_layers.py", tmp_path], capture_output=True, text=True)
    assert done.returncode == bool(words) and (words or "") in done.stderr
