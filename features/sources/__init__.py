"""The kinds of evidence. A fit uses each, unless a setting of its name is false."""

from features.sources.frequency import FrequencyEvidence
from features.sources.hashes import HashEvidence
from features.sources.id_prior import IdPrior
from features.sources.neighbours import NeighbourEvidence
from features.sources.numbers import NumberEvidence
from features.sources.protocol import EvidenceSource
from features.sources.titles import TitleEvidence
from features.sources.tree import TreeEvidence

SOURCES: dict[str, type[EvidenceSource]] = {
    "hashes": HashEvidence,
    "neighbours": NeighbourEvidence,
    "titles": TitleEvidence,
    "numbers": NumberEvidence,
    "tree": TreeEvidence,
    "frequency": FrequencyEvidence,
    "id_prior": IdPrior,
}
