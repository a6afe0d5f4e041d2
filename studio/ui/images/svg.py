"""Makes the SVG that Qt writes smaller and more portable. Qt escapes all text, so no name can match a pattern here."""

import re
from xml.sax.saxutils import escape

from PySide6.QtCore import QSizeF

_EMPTY_GROUP = re.compile(r"<g [^>]*>\s*</g>\s*")
_UNSTROKED_BOXES = re.compile(r'(<g [^>]*stroke="none"[^>]*>)\s*((?:<rect [^>]*/>\s*)+)</g>')
_BOX = re.compile(r'x="([^"]+)" y="([^"]+)" width="([^"]+)" height="([^"]+)"')
_GROUP = re.compile(r"<g [^>]*>(?=\s*<(?:rect|path|polyline|text|circle|ellipse) )")
_SAYS_NOTHING = re.compile(r'\s+(?:font-[a-z]+="[^"]*"|(?:fill|stroke)-opacity="1"|transform="matrix\(1,0,0,1,0,0\)")')
_FAMILY = re.compile(r'(<text [^>]*?font-family=")[^"]*')
_SIZE = re.compile(r'<svg width="[^"]*" height="[^"]*"')


def tidied(content: bytes, inches: QSizeF, family: str) -> bytes:
    """`family` is the font that the text was measured in, where Qt would name an alias."""
    families = escape(f"'{family}', sans-serif", {'"': ""})
    text = _EMPTY_GROUP.sub("", content.decode())
    text = _UNSTROKED_BOXES.sub(_as_one_path, text)
    text = _GROUP.sub(lambda group: _SAYS_NOTHING.sub("", group[0]), text)  # Each text states its own font.
    text = _FAMILY.sub(lambda found: found[1] + families, text)
    return _SIZE.sub(f'<svg width="{inches.width():.5g}in" height="{inches.height():.5g}in"', text, 1).encode()


def _as_one_path(group: re.Match[str]) -> str:
    """It takes half the bytes, and a viewer draws no seams between boxes that touch."""
    boxes = ([round(float(number), 2) for number in box] for box in _BOX.findall(group[2]))
    steps = "".join(f"M{x:g} {y:g}h{width:g}v{height:g}H{x:g}z" for x, y, width, height in boxes if width and height)
    return f'{group[1]}<path fill-rule="nonzero" d="{steps}"/></g>' if steps else ""
