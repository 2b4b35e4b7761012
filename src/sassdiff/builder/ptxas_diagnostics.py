"""Extracts the performance diagnostics of each function from a ptxas log."""

import re
from collections import defaultdict

_MESSAGE = re.compile(r"^ptxas (?:[^;\n]*; )?(?:info|warning|advisory) *: *(.*)$", re.MULTILINE)
_PERFORMANCE_KEYWORD = re.compile(r"\(C\d{4}\)|[Pp]erformance|ignored|too big|out of range")
_FUNCTION = re.compile(r"(?: in| for)?(?: the)? (?:function|entry) '?([\w$]+)'?")
_PTX_LINE_NUMBER = re.compile(r"(?: in)? around line \d+")  # It is removed because any edit can change it.


def parse_ptxas_diagnostics(log: str) -> dict[str, tuple[str, ...]]:
    """Return the performance diagnostics in `log`, by function symbol. Those that name no function are under ""."""
    diagnostics: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for message in _MESSAGE.findall(log):
        function_matches = list(_FUNCTION.finditer(message))
        if _PERFORMANCE_KEYWORD.search(message):
            phrase, symbol = function_matches[-1].group(0, 1) if function_matches else ("", "")
            text = message.replace(phrase, "")
            diagnostics[symbol][_PTX_LINE_NUMBER.sub("", text).strip(" .")] = None
    return {symbol: tuple(texts) for symbol, texts in diagnostics.items()}
