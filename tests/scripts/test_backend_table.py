"""scripts/make_backend_table.py"""

import sys

from conftest import ROOT, SOFTWARE_GPUS

sys.path.append(str(ROOT / "scripts"))
from make_backend_table import HEADER, PAGE, rewritten


def test_the_table_is_current(tool):
    page = PAGE.read_text()
    assert rewritten(page, tool("accepted")(env=SOFTWARE_GPUS).out) == page, "run scripts/make_backend_table.py"


def test_declined_cases_show_and_an_absent_back_end_keeps_its_column():
    before = f"{HEADER}| Ops | `matmul`, `scan`, `gone` | no | yes | yes | some |\n\nMore."
    answers = (
        "cpu matmul/F16 2 2\nvulkan matmul/F16 2 2\ncpu matmul/Q4_K 3 3\nvulkan matmul/Q4_K 3 0\nvulkan scan 5 4\n"
    )
    assert rewritten(before, answers).removeprefix(HEADER).splitlines() == [
        "| Ops | `matmul` | yes | yes | some | some |",
        "| Ops | `scan` | no | yes | some | some |",
        "| Weights | `F16` | yes | ? | yes | ? |",
        "| Weights | `Q4_K` | yes | ? | no | ? |",
        "",
        "More.",
    ]
