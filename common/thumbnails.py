"""Small pictures of samples, to store with a run."""

import io

from PIL import Image

THUMBNAIL_PIXELS = 64


def thumbnail(image: Image.Image) -> bytes:
    """The image within 64 pixels a side, as WebP of about a kilobyte. None of its metadata comes along."""
    small = image.convert("RGB")
    small.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    small.info.clear()
    small.save(file := io.BytesIO(), "WEBP", quality=75, method=2)
    return file.getvalue()


def open_thumbnail(stored: bytes) -> Image.Image | None:
    """In RGB, or None if it is no image. Only the formats of thumbnails are read, since anyone may have made a run."""
    try:
        with Image.open(io.BytesIO(stored), formats=["PNG", "JPEG", "WEBP"]) as image:
            return image.convert("RGB")
    except (OSError, Image.DecompressionBombError):
        return None
