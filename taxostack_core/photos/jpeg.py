"""Small JPEGs, for pages."""

from base64 import b64encode
from io import BytesIO

from PIL import Image

from taxostack_core.photos.decode import picture


def data_url(content: bytes, media_type: str = "image/jpeg") -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def as_jpeg(image: Image.Image) -> bytes:
    image.save(buffer := BytesIO(), "JPEG", quality=75)
    return buffer.getvalue()


def shrunk(content: bytes, side: int) -> bytes:
    """Any readable photo, in its own proportions."""
    return as_jpeg(picture(content, side, square=False))
