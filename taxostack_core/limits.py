"""Input past these limits is refused before it is loaded."""

MAX_PIXELS = 250_000_000
MAX_PHOTO_BYTES = 512 * 2**20
MAX_BSON_RECORD_BYTES = 64 * 2**20
MAX_PHOTOS_PER_ITEM = 1_000
# Text past these is not read.
MAX_TITLE_CHARACTERS = 200
MAX_TEXT_CHARACTERS = 2_000
MAX_REQUEST_BYTES = 128 * 2**20
MAX_ITEMS_PER_REQUEST = 1_000
# Four of the largest requests.
MAX_UPLOAD_BYTES_HELD = 512 * 2**20
# Twice what the server's two batches take. With their temporary files, under 1,024 descriptors.
MAX_UPLOADS = 256
# Outlasts TCP's first four resends of a lost packet, at 1, 3, 7 and 15 seconds.
STALL_SECONDS = 20
# 64 kbit/s, a poor mobile link.
SLOWEST_BYTES_A_SECOND = 8_000

# For each try at a link, and the longest `Retry-After` that is waited for.
DOWNLOAD_SECONDS = 60
MAX_DOWNLOAD_BYTES = 64 * 2**20
DOWNLOADS_PER_HOST, DOWNLOADS_AT_ONCE = 32, 64
