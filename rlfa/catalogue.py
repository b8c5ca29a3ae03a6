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
}

METHODS = {
    "td": Entry("TD", "Semi-gradient TD; ignores the importance ratio"),
    "off_policy_td": Entry("OffPolicyTD", "Semi-gradient TD with the importance ratio"),
    "tde": Entry("TDE", "The full gradient of the squared TD error"),
    "be_single_sample": Entry("BESingleSample", "Residual gradients from one sample; biased"),
    "be_double_sample": Entry("BEDoubleSample", "Residual gradients from independent samples"),
}


def shipped_configs() -> dict[str, Path]:
    """The configs in the wheel or, in a checkout, in its `configs` folder."""
    package = Path(__file__).parent
    paths = [*package.glob("config/shipped/*.yaml")] or package.parent.glob("configs/*.yaml")
    return {path.stem: path for path in sorted(paths)}
