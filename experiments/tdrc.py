"""The comparison on the tabular random walk from the TDRC paper (Ghiassian et al. 2020).

Each figure is a mean of root PBE over seeds and steps, with its standard error. The code published
with the paper takes plain steps, and was run for 30 seeds. The paper's figure matches Adagrad.
"""

from common import by_label, mean_and_error, roots, run, show

import rlfa

CODE = {"off_policy_td": 0.0648, "gtd2": 0.0993, "tdc": 0.0793, "tdrc": 0.0676}
FIGURE = {"off_policy_td": 0.047, "tdc": 0.063, "tdrc": 0.048}


def main() -> None:
    with run("tdrc") as results:
        for label, result in by_label(results).items():
            ours = mean_and_error(roots(results, result, "pbe")[:, :-1].mean(axis=1))
            reference = f"{CODE[label]} +- 0.001"
            show(f"{label}, steps 0, 100, ..., 2,900", ours, reference, "the paper's code")

    with run("tdrc_adagrad") as results:
        for label, result in by_label(results).items():
            ours = mean_and_error(roots(results, result, "pbe")[:, :-1].mean(axis=1))
            show(f"{label}, every step", ours, f"about {FIGURE[label]}", "the paper's figure")


if __name__ == "__main__":
    rlfa.configure()
    main()
