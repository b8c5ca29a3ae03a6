"""What the five core methods get right and wrong, beside the closed forms.

Values are means over seeds at the last step, unless a row says that it is exact.
"""

from common import by_label, run, show

import rlfa

TRUE = (1 / 2, 1, 0)
SMOOTHED = (1 / 2, 3 / 4, 1 / 4)


def tde_misses_the_true_values() -> None:
    references = {
        "td": TRUE,
        "tde": SMOOTHED,
        "be_single_sample": SMOOTHED,
        "be_double_sample": TRUE,
    }
    with run("a_split") as results:
        for label, result in by_label(results).items():
            show(f"{label}, values", result["sampled"]["values"], references[label])


def one_sample_is_biased() -> None:
    references = {
        "td": (1 / 4, 1, 0),
        "off_policy_td": TRUE,
        "tde": (5 / 14, 4 / 7, 1 / 7),
        "be_single_sample": (13 / 28, 4 / 7, 1 / 7),
        "rho on target": (13 / 74, 10 / 37, 3 / 37),
        "be_double_sample": TRUE,
    }
    with run("a_split_off_policy") as results:
        for label, result in by_label(results).items():
            show(f"{label}, values", result["sampled"]["values"], references[label])


def one_sample_is_enough_without_chance() -> None:
    references = {"certain": (1, 1, 0), "random_reward": (1, 1, 0), "a_split": SMOOTHED}
    with run("deterministic") as results:
        for i, problem in enumerate(results.summary["problems"]):
            name, found = problem["name"], by_label(results, i)
            one, two = found["be_single_sample"], found["be_double_sample"]
            show(f"{name}, one sample", one["sampled"]["values"], references[name])
            show(f"{name}, two samples", two["sampled"]["values"], problem["true_values"])


def off_policy_td_diverges() -> None:
    rates = {
        "off_policy_td": -0.239250,
        "tde": 2.37436e-5,
        "be_single_sample": 1.66205e-4,
        "be_double_sample": 2.37436e-5,
    }
    with run("baird") as results:
        for label, result in by_label(results).items():
            sampled = result["sampled"]
            show(f"{label}, exact rate", result["exact"]["rate"], rates[label])
            show(f"{label}, diverged", f"{sampled['diverged']} of {sampled['seeds']}")
            if not sampled["diverged"]:
                show(f"{label}, VE and BE", [sampled["errors"][e] for e in ("ve", "be")])


def residual_gradients_are_slow() -> None:
    rates = {"td": 0.0161504, "be_double_sample": 2.37436e-5}
    with run("slow_residual") as results:
        for label, result in by_label(results).items():
            show(f"{label}, exact rate", result["exact"]["rate"], rates[label])
            show(f"{label}, last VE", result["sampled"]["errors"]["ve"])


def the_be_minimum_is_not_the_ve_minimum() -> None:
    with run("a_presplit") as results:
        for label, result in by_label(results).items():
            values, error = (TRUE, 1 / 8) if label == "td" else (SMOOTHED, 5 / 32)
            show(f"{label}, A, B, C", result["sampled"]["values"][1:], values)
            show(f"{label}, exact VE", result["exact"]["errors"]["ve"], error)


def be_cannot_be_learned() -> None:
    zero, apart = (0, 0), (-0.332103, 0.166052)
    references = {"td": (zero, zero), "tde": (apart, apart), "be_double_sample": (zero, apart)}
    with run("unlearnable_be") as results:
        for i in range(2):
            for label, result in by_label(results, i).items():
                values = result["sampled"]["values"][:2]
                show(f"variant {i + 1}, {label}, A, B", values, references[label][i])


def td_loses_its_fixed_point() -> None:
    references = {"0.5": "stable at 0.5", "5/6": "none", "0.9": "unstable at -2.5"}
    with run("two_state") as results:
        for i, (discount, reference) in enumerate(references.items()):
            for label, result in by_label(results, i).items():
                exact = result["exact"]
                where = f" at {exact['values'][0]:.4g}" if exact["values"] else ""
                known = reference if label == "td" else None
                show(f"discount {discount}, {label}, exact", exact["status"] + where, known)


def each_objective_has_its_own_minimum() -> None:
    references = {
        "off_policy_td": (-0.187546, 0.494581, 0.719203),
        "tde": (-0.168623, 0.142024, 0.356677),
        "be_double_sample": (-0.304593, 0.484842, 0.820205),
    }
    with run("random_walk") as results:
        for label, result in by_label(results).items():
            show(f"{label}, states 1, 3, 5", result["sampled"]["values"][::2], references[label])
            show(f"{label}, exact VE", result["exact"]["errors"]["ve"])


if __name__ == "__main__":
    rlfa.configure()
    tde_misses_the_true_values()
    one_sample_is_biased()
    one_sample_is_enough_without_chance()
    off_policy_td_diverges()
    residual_gradients_are_slow()
    the_be_minimum_is_not_the_ve_minimum()
    be_cannot_be_learned()
    td_loses_its_fixed_point()
    each_objective_has_its_own_minimum()
