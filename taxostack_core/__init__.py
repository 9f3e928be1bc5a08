"""What every other package shares."""

import os
import time

IMPORTED_AT = time.time()

# These libraries report usage unless told otherwise before they start.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
