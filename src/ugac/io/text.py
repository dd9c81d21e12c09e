"""Text files that people have edited."""

import codecs


def decoded(data: bytes) -> str:
    """Read UTF-8, or the UTF-16 of PowerShell and Excel. Other bytes survive as in file names."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return data.decode("utf-8-sig", "surrogateescape")
