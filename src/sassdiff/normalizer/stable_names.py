"""Removes what nvcc derives from a path or a process from mangled names, without a demangler."""

import re

# A module ID consists of a hash of the source path, the source's base name, and a symbol or a random number.
_SCOPED_MODULE_ID = re.compile(r"(\d+)(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}_(\d+)_")
_STATIC_PREFIX = re.compile(r"__nv_static_(\d+)_")
_CANONICAL_NAMESPACES = {"_GLOBAL__N__": "12_GLOBAL__N_1", "_INTERNAL_": "9_INTERNAL"}
_NUMBA_COUNTER = re.compile(r"B\dv\d+?(?=B\d+[a-zA-Z_])")
_GENERATED_SYMBOL = re.compile(
    r"\$str(\$\d+)?|__unnamed_\d+|_cudapy_cmem([_$.]\w*)?|__const_?[$.].*|\$___ZZ.*|__local_depot\d+|.*\.const_opt\..*"
)


def normalize_symbol(symbol: str) -> tuple[str, str]:
    """Return `symbol` without module IDs, and the source file name that they contain, if any."""
    source_name = ""
    while prefix_match := _STATIC_PREFIX.search(symbol):
        end = prefix_match.end() + int(prefix_match[1])
        if source_match := re.match(r"_[0-9a-f]{8}_(\d+)_(.*)", symbol[prefix_match.end() : end]):
            source_name = source_match[2][: int(source_match[1])]
        symbol = symbol[: prefix_match.start()] + symbol[end + 1 :]
    search_start = 0
    while id_match := _SCOPED_MODULE_ID.search(symbol, search_start):
        search_start = id_match.end()
        source_name = symbol[id_match.end() : id_match.end() + int(id_match[3])]
        min_length = id_match.end() + len(source_name) - id_match.start(2)
        # The leading digits may belong to the previous name instead of the length, as in `2v132_GLOBAL__N__`.
        for digit_count in range(2, len(id_match[1]) + 1):
            if (length := int(id_match[1][-digit_count:])) > min_length:
                start = id_match.start(2) - digit_count
                symbol = symbol[:start] + _CANONICAL_NAMESPACES[id_match[2]] + symbol[id_match.start(2) + length :]
                search_start = start
                break
    if symbol.startswith("$__internal_"):
        symbol = re.sub(r"^\$__internal_\d+_\$", "", symbol)
    return _NUMBA_COUNTER.sub("", symbol), source_name


def is_anonymous_symbol(symbol: str) -> bool:
    """Return whether the compiler generated the name `symbol`, so that only its content identifies the entity."""
    return _GENERATED_SYMBOL.fullmatch(symbol) is not None
