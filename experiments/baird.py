"""Sutton and Barto's figures 11.2, 11.5 and 11.6: 1,000 expected updates on Baird's problem.

The book plots these runs. The references are closed forms at its settings, not read off its plots.
"""

from common import by_label, roots, run, show

import rlfa


def main() -> None:
    with run("figure_11_2") as results:
        result = by_label(results)["off_policy_td"]
        show("first root VE", roots(results, result, "ve")[0, 0], 5.318432)
        show("first root PBE", roots(results, result, "pbe")[0, 0], 8.221408)
        weights = results.data[result["group"]]["weight_history"].values[0, 0, -1]
        for i, reference in enumerate([114.4337] * 6 + [6.8500, 335.0012]):
            show(f"off_policy_td, last w{i + 1}", weights[i], reference)

    with run("figure_11_5") as results:
        result = by_label(results)["tdc"]
        show("tdc, last root VE", roots(results, result, "ve")[0, -1], 1.93546)
        show("tdc, last root PBE", roots(results, result, "pbe")[0, -1], 0.0073786)

    with run("figure_11_6") as results:
        result = by_label(results)["emphatic_td"]
        show("emphatic_td, last root VE", roots(results, result, "ve")[0, -1], "below 1e-6")


if __name__ == "__main__":
    rlfa.configure()
    main()
