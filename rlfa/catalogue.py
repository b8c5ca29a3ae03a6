"""The names that a config may use. It imports none of them, so that `rlfa list` is quick."""

from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    attribute: str  # of `rlfa.problems` or `rlfa.rules`
    description: str


PROBLEMS = {
    "a_split": Entry("a_split", "A leads to B or C by chance"),
    "a_split_off_policy": Entry("a_split_off_policy", "The split is a choice between two actions"),
    "a_presplit": Entry("a_presplit", "The split lies hidden behind a shared feature"),
    "unlearnable_be": Entry("unlearnable_be", "Two processes with the same data"),
    "two_state": Entry("two_state", "Values w and 2w: the smallest divergence"),
    "baird": Entry("baird", "Baird's counterexample"),
    "random_walk": Entry("random_walk", "Five states in a row, with three sets of features"),
    "boyan": Entry("boyan", "Boyan's chain"),
    "collision": Entry("collision", "The Collision task; each seed draws its features"),
    "rooms": Entry("rooms", "Four rooms, with eight goals and a high-variance form"),
    "random_mdp": Entry("random_mdp", "A random process of any size"),
}

METHODS = {
    "td": Entry("TD", "Semi-gradient TD; ignores the importance ratio"),
    "off_policy_td": Entry("OffPolicyTD", "Semi-gradient TD with the importance ratio"),
    "tde": Entry("TDE", "The full gradient of the squared TD error"),
    "be_single_sample": Entry("BESingleSample", "Residual gradients from one sample; biased"),
    "be_double_sample": Entry("BEDoubleSample", "Residual gradients from independent samples"),
    "residual": Entry("Residual", "A blend of off_policy_td and be_double_sample"),
    "monte_carlo": Entry("MonteCarlo", "Whole returns, applied at the end of each episode"),
    "gtd": Entry("GTD", "The first gradient-TD method"),
    "gtd2": Entry("GTD2", "Gradient descent on the projected Bellman error"),
    "tdc": Entry("TDC", "TD with a gradient correction; also called GTD(lambda)"),
    "tdrc": Entry("TDRC", "TDC with a ridge on the correction"),
    "htd": Entry("HTD", "Hybrid TD: a correction that vanishes on-policy"),
    "proximal_gtd2": Entry("ProximalGTD2", "GTD2, taken one step ahead"),
    "emphatic_td": Entry("EmphaticTD", "TD reweighted by a follow-on trace"),
    "tree_backup": Entry("TreeBackup", "Traces decayed by the target's probabilities"),
    "vtrace": Entry("VTrace", "Importance ratios clipped at 1"),
    "abtd": Entry("ABTD", "Action-dependent bootstrapping"),
    "lstd": Entry("LSTD", "Least-squares TD"),
    "emphatic_lstd": Entry("EmphaticLSTD", "Least-squares emphatic TD"),
}


def shipped_configs() -> dict[str, Path]:
    """The configs in the wheel or, in a checkout, in its `configs` folder."""
    package = Path(__file__).parent
    paths = [*package.glob("config/shipped/*.yaml")] or package.parent.glob("configs/*.yaml")
    return {path.stem: path for path in sorted(paths)}
