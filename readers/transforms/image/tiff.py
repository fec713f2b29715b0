"""Which of OpenCV's two ways to read a TIFF suits its layout.

Asked for the stored values, it keeps their depth and alpha, but knows only plain grey and interleaved RGB. Asked for
three 8-bit colours, it leaves the work to libtiff, which knows the other layouts up to 16 bits.
"""

import struct

from ...engine import note
from ...errors import DataError
from ...storage.image_headers import BITS, ORIENTATION, tiff_tags

_PHOTOMETRIC, _BANDS, _PLANAR, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 262, 277, 284, 338, 339
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_MODELS = {0: "white-is-zero grey", 1: "grey", 2: "RGB", 3: "palette", 5: "CMYK", 6: "YCbCr", 8: "Lab"}
_NUMBERS = {1: "", 2: " signed", 3: " float"}
#: The meanings of a band after the colours. 0 is data that is no alpha, such as near infrared.
PREMULTIPLIED, STRAIGHT = 1, 2


class TiffLayout:
    def __init__(self, data: bytes) -> None:
        self.data, self.tags = data, tiff_tags(data)
        self.bits, self.bands, self.numbers = (self._tag(code, 1) for code in (BITS, _BANDS, _SAMPLE_FORMAT))
        self.model = self._tag(_PHOTOMETRIC, _GREY)
        self.planar = self.bands > 1 and self._tag(_PLANAR, 1) == 2
        self.colours = {_RGB: 3, _CMYK: 4, _YCBCR: 3, _LAB: 3}.get(self.model, 1)
        # OpenCV itself writes alpha without the tag, and libtiff then leaves the colours as they are.
        unmarked = -1 if (self.model, self.bands) == (_RGB, 4) else 0
        #: How the first extra band is alpha; 0 if it is none.
        self.alpha = self._tag(_EXTRA_SAMPLES, unmarked) if self.bands > self.colours else 0

    def _tag(self, code: int, default: int) -> int:
        return self.tags[code].value if code in self.tags else default

    def __str__(self) -> str:
        model = _MODELS.get(self.model, f"photometric {self.model}")
        bands = f", {self.bands} bands" * (self.bands != self.colours)
        return f"{self.bits}-bit{_NUMBERS.get(self.numbers, ' complex')} {model}{bands}{', in planes' * self.planar}"

    def needs_conversion(self, blend: bool) -> bool:
        """Whether to ask for three colours. A layout that neither way gets right is refused."""
        unsigned = self.numbers == 1
        plain = not self.planar and (self.model == _RGB or (self.model, self.bands) == (_GREY, 1))
        if self.bands <= 4 and not (self.planar and self.model == _WHITE_IS_ZERO):
            if unsigned and self.bits <= 8:
                return not (plain or (blend and self.alpha))
            if unsigned and self.bits == 16 and self.model != _PALETTE:
                return not (plain and blend)
            if (self.numbers, self.bits) == (2, 8) and self.model in (_GREY, _RGB):
                return False
            if self.bits >= 32 and self.model == _GREY and self.bands >= 3 and not (self.planar or self.alpha):
                note("TIFF with several grey bands, of which the first three are taken as red, green and blue")
                return False
            if plain or self.model in (32844, 32845):  # The last two are SGI's LogLuv, which OpenCV makes floats.
                return False
        raise DataError(
            f"the TIFF's layout ({self}) cannot be read as a picture. Convert it to grey or RGB, or decode it with "
            "tifffile in a `map`.",
            "unusual layout",
        )

    def plain(self, blend: bool) -> bytes:
        """The file, changed so that OpenCV hands over its pixels as stored.

        Whatever the flags, it would turn the image, and multiply by alpha at some depths but not at others.
        """
        wanted = {ORIENTATION: 1}
        if (blend and self.alpha == STRAIGHT) or not self.alpha:
            wanted[_EXTRA_SAMPLES] = PREMULTIPLIED
        return self._with_tags(wanted)

    def as_stored(self) -> bytes:
        """The file, changed so that no library turns it or inverts its greys."""
        return self._with_tags({ORIENTATION: 1, _PHOTOMETRIC: self.model or _GREY})

    def _with_tags(self, wanted: dict[int, int]) -> bytes:
        data = self.data
        for code, value in wanted.items():
            if (tag := self.tags.get(code)) and tag.value != value:
                packed = struct.pack(tag.layout, value)
                data = data[: tag.offset] + packed + data[tag.offset + len(packed) :]
        return data
