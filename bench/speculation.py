#!/usr/bin/env python3
"""What speculative decoding gains or costs: servers take turns on the same requests, and the first is the baseline.

    bench/speculation.py "build/puna serve -m M.gguf" "--spec-type none" "--spec-type ngram-simple"

The prompts are plain text, so any model with real weights will do. A speed is the best of the rounds. Needs only the
standard library.
"""

import argparse
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from server_load import request, serving

CODE = '''def read_orders(path):
    """Returns the orders in a file, without those that were cancelled."""
    orders = []
    with open(path, newline="") as lines:
        for row in csv.DictReader(lines):
            if row["status"] == "cancelled":
                continue
            price = float(row["price"]) * int(row["quantity"])
            orders.append({"customer": row["customer"], "price": price})
    return orders


def best_customers(orders, count=10):
    totals = collections.Counter()
    for order in orders:
        totals[order["customer"]] += order["price"]
    return [name for name, total in totals.most_common(count) if total > 0]
'''
RENAMED = CODE[: CODE.index("    with")].replace("orders = []", "kept = []")
TASKS: dict[str, dict[str, Any]] = {
    "edit": {
        "prompt": f"Before:\n```python\n{CODE}```\nAfter renaming the list to `kept`:\n```python\n{RENAMED}",
        "temperature": 0,
    },
    "story": {"prompt": "The lighthouse keeper had not seen a ship for nine days when", "temperature": 0.8},
    "ramble": {"prompt": "Notes from the market:", "temperature": 1.3, "top_p": 1, "min_p": 0},
    "essay": {"prompt": "There are several reasons why rivers change their course. First,", "temperature": 0},
}


def generate(port: int, task: str, tokens: int, clients: int) -> list[dict[str, Any]]:
    def complete(seed: int) -> dict[str, Any]:
        body = TASKS[task] | {"n_predict": tokens, "ignore_eos": True, "seed": seed}
        with request(port, "/completion", body) as reply:
            return dict(json.load(reply))

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(complete, range(1, clients + 1)))


def total(replies: list[dict[str, Any]], timing: str) -> float:
    return float(sum(reply["timings"].get(timing, 0) for reply in replies))


def speed(replies: list[dict[str, Any]]) -> float:
    return total(replies, "predicted_per_second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server", help="a command, without the port")
    parser.add_argument("variants", nargs="+", help="flags to add to it")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--tokens", type=int, default=128, help="in a reply (default: 128)")
    parser.add_argument("--clients", type=int, default=1, help="at once (default: 1)")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Task | Flags | Tokens/s | Gain | Drafted | Accepted | Same text |\n|---|---|--:|--:|--:|--:|---|")
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(serving(f"{args.server} {flags} --port {{port}}")) for flags in args.variants]
        for task in args.tasks:
            rounds = [[generate(port, task, args.tokens, args.clients) for port in ports] for _ in range(args.rounds)]
            best = [max(runs, key=speed) for runs in zip(*rounds, strict=True)]
            for flags, replies in zip(args.variants, best, strict=True):
                is_same = [reply["content"] for reply in replies] == [reply["content"] for reply in best[0]]
                print(
                    f"| {task} | `{flags}` | {speed(replies):.0f} | {speed(replies) / speed(best[0]):.2f}x "
                    f"| {total(replies, 'draft_n'):.0f} | {total(replies, 'draft_n_accepted'):.0f} "
                    f"| {'yes' if is_same else 'no'} |"
                )


if __name__ == "__main__":
    main()
