"""Rejection rules, one a file. Each turns `RoIOutputs` into detections, and is chosen at test time."""

from mmunkad.models.rules.base import RejectionRule, ThresholdRule, share_network_runs
from mmunkad.models.rules.direct import DirectRule
from mmunkad.models.rules.energy import EnergyRule
from mmunkad.models.rules.msp import MSPRule
from mmunkad.models.rules.odin import ODINRule

__all__ = ["DirectRule", "EnergyRule", "MSPRule", "ODINRule", "RejectionRule", "ThresholdRule", "share_network_runs"]
