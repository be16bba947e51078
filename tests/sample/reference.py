"""Each sampler as its definition has it, on a whole row of logits in which a dropped token is -inf."""

import numpy as np

TOKENS = 1003
PLAIN = {"seed": 1, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repeat": 1, "presence": 0, "frequency": 0}
PLAIN |= {"window": 64, "history": [], "n_tokens": TOKENS, "draws": 8000, "order": "edskypmxt", "bias": []}
PLAIN |= {"dry": 0, "dry_base": 1.75, "dry_allowed": 2, "dry_window": 64, "breakers": [], "sigma": -1, "typical": 1}
PLAIN |= {"xtc": 0, "xtc_threshold": 0.1, "range": 0, "exponent": 1, "target": -1, "min_keep": 0}


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def entropy(logits):
    p = softmax(logits[np.isfinite(logits)])
    return -(p * np.log(np.maximum(p, 1e-300))).sum()


def ranked(logits):
    return np.argsort(-logits, kind="stable")[: np.isfinite(logits).sum()]


def only(logits, kept):
    result = np.full(len(logits), -np.inf)
    result[kept] = logits[kept]
    return result


def recent(job, window):
    return job["history"] if job[window] < 0 else job["history"][max(len(job["history"]) - job[window], 0) :]


def penalties(logits, job):
    for token, count in zip(*np.unique(recent(job, "window"), return_counts=True), strict=True):
        logits[token] *= 1 / job["repeat"] if logits[token] > 0 else job["repeat"]
        logits[token] -= count * job["frequency"] + job["presence"]
    return logits


def dry(logits, job):
    def breaks(before, token):
        text, piece = ("".join(job["pieces"][t] for t in part) for part in (before, [token]))
        return any(breaker in text[max(len(text) - len(breaker) + 1, 0) :] + piece for breaker in job["breakers"])

    history, tokens, longest = job["history"], recent(job, "dry_window") if job["dry"] else [], {}
    for i, token in enumerate(tokens):
        n = 0
        while n < i and tokens[i - 1 - n] == tokens[-1 - n]:
            if job["breakers"] and breaks(history[: -1 - n], history[-1 - n]):
                break
            n += 1
        longest[token] = max(n, longest.get(token, 0))
    for token, n in longest.items():
        if n >= job["dry_allowed"] and not (job["breakers"] and breaks([], token)):
            logits[token] -= job["dry"] * job["dry_base"] ** (n - job["dry_allowed"])
    return logits


def top_n_sigma(logits, job):
    floor = logits.max() - job["sigma"] * logits[np.isfinite(logits)].std()
    return only(logits, logits >= floor) if job["sigma"] > 0 else logits


def top_k(logits, job):
    return only(logits, ranked(logits)[: job["top_k"] or None])


def up_to(logits, order, share, least):
    count = np.searchsorted(np.cumsum(softmax(logits)[order]), share) + 1
    return only(logits, order[: max(count, least)]) if share < 1 else logits


def typical(logits, job):
    order = ranked(logits)
    surprises = np.log(np.exp(logits - logits.max()).sum()) - (logits[order] - logits.max())
    return up_to(
        logits, order[np.argsort(np.abs(surprises - entropy(logits)), kind="stable")], job["typical"], job["min_keep"]
    )


def top_p(logits, job):
    return up_to(logits, ranked(logits), job["top_p"], job["min_keep"])


def min_p(logits, job):
    count = (softmax(logits) >= job["min_p"] * softmax(logits).max()).sum()
    return only(logits, ranked(logits)[: max(count, job["min_keep"])])


def xtc(logits, job):
    likely = (softmax(logits) >= job["xtc_threshold"]).sum()
    kept = ranked(logits)[max(likely - 1, 0) :]
    return only(logits, kept) if job["xtc"] and len(kept) >= job["min_keep"] else logits


def temperature(logits, job):
    low, high = max(job["temperature"] - job["range"], 0), job["temperature"] + job["range"]
    evenness = entropy(logits) / np.log(max(np.isfinite(logits).sum(), 2))
    value = low + (high - low) * evenness ** job["exponent"]
    return logits / value if value > 0 else only(logits, ranked(logits)[:1])


STAGES = dict(
    zip("edskypmxt", [penalties, dry, top_n_sigma, top_k, typical, top_p, min_p, xtc, temperature], strict=True)
)


def distribution(logits, job):
    if 0 < job["xtc"] < 1:
        idle, active = (distribution(logits, job | {"xtc": chance}) for chance in (0, 1))
        return idle + job["xtc"] * (active - idle)
    logits = np.nan_to_num(logits[: job["n_tokens"]].astype(float), nan=-np.inf, neginf=-np.inf)
    for token, bias in [*job["bias"], *([(job["banned"], None)] if "banned" in job else [])]:
        logits[token] += -np.inf if bias is None else bias
    if "mask" in job:
        logits = only(logits, [token for token in range(len(logits)) if job["mask"][token // 32] >> token % 32 & 1])
    for letter in job["order"]:
        logits = STAGES[letter](logits, job)
    return softmax(logits)


class Mirostat:
    def __init__(self, job):
        self.job, self.mu = job, 2 * job["tau"]

    def distribution(self, logits):
        p = np.sort(softmax(logits))[::-1]
        if self.job["mirostat"] == 2:
            count = (-np.log2(p) <= self.mu).sum()
        else:
            steps, drops = np.diff(np.log(np.arange(1, 101))), -np.diff(np.log(p[:100]))
            s = steps @ drops / (steps @ steps)
            count = int(((s - 1) * 2**self.mu / (1 - len(p) ** (1 - s))) ** (1 / s))
        self.last = softmax(only(logits, ranked(logits)[: max(count, 1)]))
        return self.last

    def observe(self, token):
        self.mu -= self.job["eta"] * (-np.log2(self.last[token]) - self.job["tau"])


class AdaptiveP:
    def __init__(self, job):
        self.job, self.weight = job, 1 / (1 - job["decay"])
        self.sum = job["target"] * self.weight

    def distribution(self, logits):
        self.original = softmax(logits)
        distance = np.abs(self.original - np.clip(2 * self.job["target"] - self.sum / self.weight, 0, 1)) / 0.3
        return softmax(only(5 - 10 * distance**2 / (1 + distance), np.isfinite(logits)))

    def observe(self, token):
        self.sum = self.original[token] + self.job["decay"] * self.sum
        self.weight = 1 + self.job["decay"] * self.weight
