"""Which text is a link, and how much of one may be shown or stored."""

import hashlib
import re

SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]+://"
# Any other parameter may be a signature or a key.
HARMLESS_PARAMETER = re.compile(r"(?i)(v|ver|version|id|w|h|width|height|size|format|quality)=.*")


def is_link(text: str) -> bool:
    return bool(re.match(SCHEME, text))


def without_credentials(text: str) -> str:
    """Other text is returned as it is. A short digest keeps apart links that would look alike."""
    if not is_link(text):
        return text
    address, _, query = text.partition("?")
    address = re.sub(f"^({SCHEME})[^/]*@", r"\1", address)
    kept = "&".join(filter(HARMLESS_PARAMETER.fullmatch, query.split("&")))
    if kept == query:
        return f"{address}?{kept}" if kept else address
    return f"{address}?{kept}#{hashlib.sha256(text.encode()).hexdigest()[:8]}"
