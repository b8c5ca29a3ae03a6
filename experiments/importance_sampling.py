"""Sutton and Barto's figures 5.3 and 5.4, and how often `evaluate`'s intervals hold the value."""

import tempfile
from pathlib import Path

import numpy as np
from common import by_label, heading, run, show

import rlfa

LOGS, EPISODES = 400, 1000


def coverage(problem: str) -> None:
    heading(f"{problem}: {LOGS} logs of {EPISODES:,} episodes")
    found = []
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(LOGS):
            path = Path(directory, f"{seed}.csv")
            about = rlfa.collect({"problem": problem}, EPISODES, path, seed=seed)
            found.append(rlfa.evaluate(path, about["discount"]))
    for name in found[0]["estimates"]:
        low, high = ([x["estimates"][name][end] for x in found] for end in ("low", "high"))
        value = round(about["start_value"], 9)
        show(
            name,
            np.mean((np.round(low, 9) <= value) & (value <= np.round(high, 9))),
            0.95,
            "stated",
        )
    show("share of logs with a warning", np.mean([bool(x["warnings"]) for x in found]))


def main() -> None:
    with run("figure_5_3") as results:
        show("value", results.summary["problems"][0]["start_value"], -0.27726, "the book, sampled")
        for label, result in by_label(results).items():
            errors = results.data[result["group"]]["mean_start_error"].isel(setting=0)
            for episodes in (1, 100, 10_000):
                exact = result["exact"].get("variance")
                ours = errors.sel(step=episodes).item()
                show(f"{label}, MSE after {episodes:,}", ours, exact and exact / episodes)

    with run("figure_5_4") as results:
        for label, result in by_label(results).items():
            last = results.data[result["group"]]["start_estimate"].values[0, :, -1]
            show(f"{label}, least and most", [last.min(), last.max()], 1)

    for problem in ("random_walk", "blackjack", "infinite_variance"):
        coverage(problem)


if __name__ == "__main__":
    rlfa.configure()
    main()
