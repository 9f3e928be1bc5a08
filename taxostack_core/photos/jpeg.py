"""Small JPEGs, for pages."""

from base64 import b64encode
from io import BytesIO

from PIL import Image


def data_url(content: bytes, media_type: str = "image/jpeg") -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def as_jpeg(image: Image.Image) -> bytes:
    image.save(buffer := BytesIO(), "JPEG", quality=75)
    return buffer.getvalue()
