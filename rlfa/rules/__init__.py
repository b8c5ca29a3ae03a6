"""The built-in learning rules."""

from rlfa.rules.from_loss import (
    TD,
    TDE,
    BEDoubleSample,
    BESingleSample,
    FromLoss,
    OffPolicyTD,
)

__all__ = ["TD", "TDE", "BEDoubleSample", "BESingleSample", "FromLoss", "OffPolicyTD"]
