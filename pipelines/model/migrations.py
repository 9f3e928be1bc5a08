"""From each released format to the next. A field that is added gets its old value here."""

from typing import Any

from taxostack_core.store.model_folder import Migration

Stored = dict[str, Any]


def _members_of_format_1(old: Stored) -> Stored:
    members = []
    for name, head in old["heads"].items():
        card = {"name": name, "trunks": head["trunks"], "part": head["part"], "kind": "embedding"}
        if head["moments_part"]:
            card |= {"kind": "head", "head": "discriminant", "temperature": head["temperature"]}
            card["statistics_part"] = head["moments_part"]
        members.append(card)
    members += [{"kind": "network", "name": n, "graph": g} for n, g in old["networks"].items()]
    members += [{"kind": "outside", "name": name} for name in old["outside"]]
    return old | {"members": members}


def _evidence_of_format_1(settings: Stored) -> Stored:
    names = ("hashes", "neighbours", "frequency", "id_prior")
    later = dict.fromkeys(("titles", "numbers", "tree"), False)
    return {"settings": settings | later, "sources": [name for name in names if settings[name]]}


def _card_of_format_1(old: Stored) -> Stored:
    student, new = old["student"], old | _members_of_format_1(old["members"])
    policy = old["policy"]
    network = student and {"kind": "network", "name": "student", "graph": student["graph"]}
    return new | {
        "evidence": _evidence_of_format_1(old["evidence"]),
        "index_part": old["memory_part"],
        "stack": old["stack"] | {"trained_once": [], "product": None},
        "student": student and student | {"member": network},
        "has_unrecorded_items": old["added_items"] > 0,
        "placeholders": (),
        "corrections_part": None,
        "position": (0, 0),
        "renames": (),
        "self_trained": None,
        "text_exit": None,
        "policy": policy | {"exits": dict.fromkeys(policy["exits"], policy["exit_confidence"])},
        "known_class": None,
        "summary": old["summary"] | {"coverage": []},
        "details": {},
        "text": None,
        "modality": "photos",
        "fallbacks": {},
    }


def _level1_of_format_1(old: Stored) -> Stored:
    fitted = _members_of_format_1(old["members"])
    members = [
        {"card": card, "is_partial": card["kind"] == "network"}
        | {"curve": old["curves"].get(card["name"], [])}
        | {files: old[files].get(card["name"], []) for files in ("scores", "vectors")}
        for card in fitted["members"]
    ]
    return old | {
        "plan": old["plan"]
        | {"seconds": old["config"]["time_limit"], "weak_trunks": int(len(fitted["trunks"]) > 2)},
        "trunks": {n: {"card": c, "unit": old["features"][n]} for n, c in fitted["trunks"].items()},
        "members": members,
        "evidence": _evidence_of_format_1(old["config"]["evidence"]),
        # Pseudo-labels for level 2 or 3 were a part of this state.
        "notes": [n for n in old["notes"] if not (old["pseudo"] and n.startswith("Retrained"))],
        "placeholders": (),
        "includes": "",
        "renames": (),
        "text": None,
        "modalities": ["photos"],
    }


def _level2_of_format_1(old: Stored) -> Stored:
    return old | {"layers": {"photos": old}}


CARD_MIGRATIONS: dict[int, Migration] = {1: _card_of_format_1}
LEVEL1_MIGRATIONS: dict[int, Migration] = {1: _level1_of_format_1}
LEVEL2_MIGRATIONS: dict[int, Migration] = {1: _level2_of_format_1}
