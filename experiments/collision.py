"""Root VE on the Collision task (Ghiassian and Sutton 2021).

Each seed draws its own features, and ours are not the authors' draws, so the means can agree only
within their standard errors. The authors' code was run for 50 seeds.
"""

import argparse
import itertools

import numpy as np
from common import Entry, by_label, mean_and_error, roots, run, show

import rlfa

CODE = {"off_policy_td": "0.326 +- 0.020", "emphatic_td": "0.125 +- 0.006"}
FIXED_POINTS = {"off_policy_td": "0.317 +- 0.01", "emphatic_td": "0.110 +- 0.01"}


def compare() -> None:
    with run("collision") as results:
        for label, result in by_label(results).items():
            area = mean_and_error(roots(results, result, "ve").mean(axis=1))
            show(f"{label}, mean over steps", area, CODE[label], "the authors' code")
            limit = mean_and_error(np.sqrt(results.data[result["group"]]["exact_ve"].values[0]))
            show(f"{label}, fixed point", limit, FIXED_POINTS[label], "closed form, many draws")


def area(result: Entry) -> float:
    found = result["sampled"]["area"]["ve"]
    return np.inf if found is None else found


def study() -> None:
    """Each method's mean over steps at its best setting, and at its best without a trace."""
    with run("collision_study") as results:
        everything = results.summary["problems"][0]["results"]
        for label, group in itertools.groupby(everything, lambda result: result["label"]):
            ranked = sorted(group, key=area)
            plain = next(r for r in ranked if not decay(r))
            for result in [plain] if plain is ranked[0] else [plain, ranked[0]]:
                step_size = result["settings"].get("step_size")
                at = f" 2^{np.log2(step_size):.0f}" if step_size else ""
                trace = f", decay {decay(result):g}" if decay(result) else ""
                reference = CODE.get(label) if result is plain else None
                show(f"{label}{at}{trace}", f"{area(result):.4g}", reference, "the authors' code")


def decay(result: Entry) -> float:
    """Its lambda, or for abtd its xi."""
    return result["settings"].get("lambda") or result["settings"].get("xi", 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", action="store_true", help="run the whole study instead")
    whole = parser.parse_args().study
    rlfa.configure()
    if whole:
        study()
    else:
        compare()
