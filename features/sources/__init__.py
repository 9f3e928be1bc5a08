"""The kinds of evidence. A fit uses each, unless a setting of its name is false."""

from features.sources.frequency import FrequencyEvidence
from features.sources.hashes import HashEvidence
from features.sources.id_prior import IdPrior
from features.sources.neighbours import NeighbourEvidence
from features.sources.protocol import EvidenceSource

SOURCES: dict[str, type[EvidenceSource]] = {
    "hashes": HashEvidence,
    "neighbours": NeighbourEvidence,
    "frequency": FrequencyEvidence,
    "id_prior": IdPrior,
}
