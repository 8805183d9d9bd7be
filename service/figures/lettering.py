"""Users' names in a figure: never a formula, and in a font that has their script."""

import logging
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from ...common.text import printable

log = logging.getLogger("penult")

_ROOM = 24  # letters


def letter(figure: Figure) -> None:
    """Call it before the figure is drawn. A character that no installed font has is written as its code."""
    every_axis = [axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
    # Only the powers of ten on a logarithmic axis are formulas.
    scaled = [axis for axis in every_axis if axis.get_scale() != "linear"]
    powers = {text for axis in scaled for text in axis.findobj(Text) if text is not axis.label}
    texts = {*figure.findobj(Text)} - powers
    families, missing = _fallback_fonts({*"".join(printable(text.get_text()) for text in texts)} - {"\n"})
    for axis in every_axis if missing else ():
        # An axis writes its ticks' text anew each time that it is drawn.
        if missing & {*"".join(names := _tick_names(axis))}:
            axis.set_ticks(axis.get_ticklocs(), [_with_codes(name, missing) for name in names])
    for text in texts:
        text.set(text=_with_codes(printable(text.get_text()), missing), parse_math=False)
        text.set_fontfamily([*text.get_fontfamily(), *families])
    if missing:
        log.warning(
            "No installed font has characters such as %s, so the figure shows their codes. Install one, such as Noto "
            "Sans CJK for Chinese, Japanese or Korean, and delete Matplotlib's cache folder so that it is found.",
            min(missing),
        )


def _with_codes(text: str, missing: set[str]) -> str:
    """A code takes six letters, so a line that grows long is cut, or it would squeeze the axes to nothing."""
    lines = []
    for line in text.split("\n"):
        coded, room = "".join(ascii(each)[1:-1] if each in missing else each for each in line), max(len(line), _ROOM)
        lines.append(coded if len(coded) <= room else f"{coded[:room]}…")
    return "\n".join(lines)


def _tick_names(axis: Any) -> list[str]:
    return [label.get_text() for label in axis.get_ticklabels()]


def _fallback_fonts(characters: set[str]) -> tuple[list[str], set[str]]:
    """The families that have what the usual font lacks, and the characters that none has."""

    def lacking(family: str | None, wanted: set[str]) -> set[str]:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=family and [family])))
        return {each for each in wanted if not font.get_char_index(ord(each))}

    families, missing = [], lacking(None, characters)
    upright = {font.name for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)}
    # Matplotlib's own last resort has every character, as a box.
    for family in sorted((name for name in upright if "Last Resort" not in name), key=lambda n: ("Sans" not in n, n)):
        if missing and (left := lacking(family, missing)) != missing:
            families.append(family)
            missing = left
    return families, missing
