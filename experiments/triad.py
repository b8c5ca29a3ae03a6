"""The deadly triad on Baird's problem: each leg removed in turn, and then a target network.

The updates are the exact expected ones. A negative rate, or a spectral radius above 1, is unstable.
"""

from common import Entry, by_label, run, show

import rlfa


def outcome(result: Entry) -> str:
    error = result["sampled"]["errors"]["ve"]
    return "diverged" if result["sampled"]["diverged"] else f"root VE {error**0.5:.2g}"


def main() -> None:
    with run("triad") as results:
        linear, tabular = by_label(results, 0), by_label(results, 1)
        for what, result, rate in [
            ("all three legs", linear["off_policy_td"], -0.239250),
            ("no function approximation", tabular["off_policy_td"], (1 - 0.99) / 7),
            ("no bootstrapping", linear["no bootstrapping"], 2 / 7),
            ("on-policy", linear["on-policy"], 0.0161504),
        ]:
            show(f"{what}, rate", result["exact"]["rate"], rate)
            show(f"{what}, last step", outcome(result))

    with run("target_network") as results:
        for label, radius in {"period 10": 1.018918, "period 100": 0.979797}.items():
            result = by_label(results)[label]
            show(f"{label}, spectral radius", result["exact"]["spectral_radius"], radius)
            show(f"{label}, last step", outcome(result))


if __name__ == "__main__":
    rlfa.configure()
    main()
