"""Boyan's chain, sampled, and the exact results of all eight predictions in the four rooms."""

import numpy as np
from common import by_label, heading, run, show

import rlfa

BOYAN = {"td": (-24, -16, -8), "lstd": (-24, -16, -8), "tde": (-21.668139, -14.348157, -7.147806)}
ROOMS = {False: (0.07518, 0.22679), True: (0.07223, 0.26897)}


def main() -> None:
    with run("boyan") as results:
        for label, result in by_label(results).items():
            show(f"{label}, states 0, 4, 8", result["sampled"]["values"][::4], BOYAN[label])

    for high_variance, (minimum, fixed_point) in ROOMS.items():
        heading(f"rooms, high_variance={high_variance}: mean root VE over the eight goals")
        problem = {"name": "rooms", "goal": list(range(8)), "high_variance": high_variance}
        goals = rlfa.solve({"problem": problem, "methods": ["off_policy_td"]}).summary["problems"]
        least = [goal["minima"]["ve"]["errors"]["ve"] for goal in goals]
        reached = [goal["results"][0]["exact"]["errors"]["ve"] for goal in goals]
        show("VE minimum", np.sqrt(least).mean(), minimum)
        show("off_policy_td", np.sqrt(reached).mean(), fixed_point)


if __name__ == "__main__":
    rlfa.configure()
    main()
