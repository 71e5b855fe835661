"""From a specification and data to a model: tuning, selection, the default network, calibration."""

from minrisk.fitting.fit import fit

__all__ = ["fit"]
