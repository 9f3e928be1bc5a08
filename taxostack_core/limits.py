"""Input past these limits is refused before it is loaded."""

MAX_PIXELS = 250_000_000
MAX_PHOTO_BYTES = 512 * 2**20
MAX_BSON_RECORD_BYTES = 64 * 2**20
MAX_PHOTOS_PER_ITEM = 1_000
MAX_REQUEST_BYTES = 128 * 2**20
