"""The built-in learning rules."""

from rlfa.rules.from_loss import TDE, BEDoubleSample, BESingleSample, FromLoss, Residual
from rlfa.rules.gradient_td import GTD, GTD2, HTD, TDC, TDRC, ProximalGTD2
from rlfa.rules.least_squares import LSTD, EmphaticLSTD
from rlfa.rules.traces import ABTD, TD, EmphaticTD, MonteCarlo, OffPolicyTD, TreeBackup, VTrace

__all__ = [
    "ABTD",
    "GTD",
    "GTD2",
    "HTD",
    "LSTD",
    "TD",
    "TDC",
    "TDE",
    "TDRC",
    "BEDoubleSample",
    "BESingleSample",
    "EmphaticLSTD",
    "EmphaticTD",
    "FromLoss",
    "MonteCarlo",
    "OffPolicyTD",
    "ProximalGTD2",
    "Residual",
    "TreeBackup",
    "VTrace",
]
