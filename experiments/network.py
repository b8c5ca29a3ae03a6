"""Residual gradients against semi-gradients, with a small network.

A network has no closed form. On the A-split it can express any values, so the references are a
table's fixed points. On Baird's problem there is no reference.
"""

import numpy as np
from common import by_label, roots, run, show

import rlfa

TABLE = {
    "off_policy_td": (1 / 2, 1, 0),
    "be_single_sample": (1 / 2, 3 / 4, 1 / 4),
    "be_double_sample": (1 / 2, 1, 0),
}


def main() -> None:
    with run("network") as results:
        for label, result in by_label(results, 0).items():
            values = result["sampled"]["values"]
            show(f"a_split, {label}, values", values, TABLE[label], "closed form for a table")
        for label, result in by_label(results, 1).items():
            sampled = result["sampled"]
            show(f"baird, {label}, diverged", f"{sampled['diverged']} of {sampled['seeds']}")
            for error in ("ve", "be"):
                last = roots(results, result, error)[:, -1]
                median = np.median(np.where(np.isfinite(last), last, np.inf))
                show(f"  median root {error.upper()}", f"{median:.2g}")


if __name__ == "__main__":
    rlfa.configure()
    main()
