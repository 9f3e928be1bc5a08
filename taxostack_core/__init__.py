"""What every other package shares."""

import os
import time

IMPORTED_AT = time.time()

# These libraries report usage unless told otherwise before they start.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# By default idle threads spin for milliseconds, on cores that other threads or programs need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # As a power of two, in cycles.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# Setups for a slow mirror give a huge timeout for "none". Past 24 days, the hub's client overflows.
if (_timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT", "")).isdigit():
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(_timeout), 86_400))
