"""An image as model APIs take it. One that they refuse fails every later request of its conversation too."""

import io
from typing import NamedTuple

from PIL import Image, ImageOps

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_MAX_PIXELS = 64_000_000  # a few kilobytes can stand for gigabytes


class FittedImage(NamedTuple):
    mime_type: str
    data: bytes
    change: str = ""  # what the model should know, since it may answer in pixels


def fit_image(data: bytes, max_bytes: int, max_side: int) -> FittedImage | None:
    """Its own bytes where they will do, under the type that they really have. None if it cannot be read."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > _MAX_PIXELS:
                return None
            image.load()
            is_animated = getattr(image, "is_animated", False)
            if len(data) <= max_bytes and max(image.size) <= max_side and not is_animated:
                return FittedImage(f"image/{image.format}".lower(), data)
            return _reduced(image, max_bytes, max_side, "its first frame " if is_animated else "")
    except Exception:  # Pillow has no one class for a broken file
        return None


def _reduced(original: Image.Image, max_bytes: int, max_side: int, part: str) -> FittedImage:
    ImageOps.exif_transpose(original, in_place=True)  # the tag that turns a photograph is not kept
    # Pillow cuts 16 bits of grey off at 255, which leaves a scan or a depth map white.
    image = original.point(lambda value: value / 257) if original.mode.startswith("I") else original
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    kind = "JPEG" if original.format in ("JPEG", "MPO") else "PNG"
    side = min(max_side, max(image.size))
    while True:
        image.thumbnail((side, side))
        image.save(saved := io.BytesIO(), kind, quality=90)
        if saved.tell() <= max_bytes:
            change = (
                f"{original.width}x{original.height} pixels; {part or 'it '}is shown at {image.width}x{image.height}"
            )
            return FittedImage(f"image/{kind.lower()}", saved.getvalue(), f"[The image has {change}]")
        side = side * 2 // 3
