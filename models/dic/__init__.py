"""Digital image correlation: displacement, strain and cracks from images of a speckled specimen."""

from lambwatch.models.dic.correlator import Correlator
from lambwatch.models.dic.crack.external_field import find_cracks
from lambwatch.models.dic.crack.results import Crack, Elastic, Failed, NoCrack
from lambwatch.models.dic.field import DisplacementField
from lambwatch.models.dic.gauge import CrackGauge, Reading
from lambwatch.models.dic.strain import Strain, StrainSummary, strain

__all__ = [
    "Correlator",
    "Crack",
    "CrackGauge",
    "DisplacementField",
    "Elastic",
    "Failed",
    "NoCrack",
    "Reading",
    "Strain",
    "StrainSummary",
    "find_cracks",
    "strain",
]
