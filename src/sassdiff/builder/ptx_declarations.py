"""Reads what a cubin omits from the compiler's intermediate outputs: PTX, and the C that cicc lowers device code to."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from sassdiff.model.units import Declarations, IndexedConstants
from sassdiff.runtime.cache import compute_digest
from sassdiff.runtime.graphs import find_reachable_nodes

_VARIABLE = re.compile(
    rb"\n(?:\.(?:visible|weak|common) )?\.(global|const) (?:\.attribute\(\S+\) )?"
    rb"\.align (\d+) \.\w+ ([\w$]+)(?:\[\d*\])*( =)?"
)
# Inline assembly can put a brace at the start of a line, so a function body extends to the next definition.
_DEFINITION = re.compile(rb"\n(?=\.(?:visible|weak|extern|common|entry|func|global|const|section|file)\b)")
_FUNCTION = re.compile(rb"(?:\.(?:visible|weak) +)?\.(?:entry|func)\s*(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{")
_NAME_AS_VALUE = re.compile(rb"(?<![\w$.%\[])[A-Za-z_$][\w$]*")  # `[name+4]` reads a fixed address.
_INDIRECT_CALL = re.compile(rb"\.callprototype|\.calltargets")
_NUMBERING_OR_DEBUG_INFO = re.compile(rb"(?<=\$L__BB)\d+|(?<=__local_depot)\d+|\t\.loc\s.*\n|\$L__tmp\d+:\n|//.*")
_SYMBOL = re.compile(rb"[A-Za-z_$][\w$]*")
# cicc writes one declaration per line, with mangled names, and drops `const` from a type with a `mutable` member.
# A const object is `const TYPE name` or `TYPE *const name`; every other declarator counts as mutable.
_CONST_DECLARATION = re.compile(
    rb"\n(?:static|extern)? *__(?:device|constant)__ +(?:__var_used__ +)?"
    rb"(?:const (?!volatile )(?:[\w$]+ )+|[\w$ *]+\*const )([\w$]+)(?:\[\d*\])*(?:;| = | __attribute__)"
)
_MATH_LIBRARY_PREFIX = "__cudart_"


def find_const_symbols(device_source: bytes) -> tuple[str, ...]:
    """Return the symbols of the const variables in `device_source`, the file of cicc's `--gen_device_file_name`."""
    return tuple(dict.fromkeys(symbol.decode() for symbol in _CONST_DECLARATION.findall(device_source)))


def read_declarations(ptx: bytes, const_symbols: Collection[str] = ()) -> Declarations:
    """Describe the variables of `ptx`. Those that are not in `const_symbols` count as mutable."""
    variables = _VARIABLE.findall(ptx)
    alignments = {name.decode(): int(alignment) for _, alignment, name, _ in variables}
    initialized = [name.decode() for _, _, name, initializer in variables if initializer]
    constants = {name for space, _, name, _ in variables if space == b"const"}
    const_symbols = set(const_symbols)
    mention_counts = Counter(_SYMBOL.findall(ptx) if variables else ())
    return Declarations(
        alignments=alignments,
        read_only=tuple(name for name in initialized if name in const_symbols or _MATH_LIBRARY_PREFIX in name),
        unused=tuple(name for name in alignments if mention_counts[name.encode()] == 1),
        indexed_constants=dict(_iter_indexed_constants(ptx, constants)) if constants else {},
    )


def _parse_function_bodies(ptx: bytes) -> dict[bytes, bytes]:
    bodies: dict[bytes, bytes] = {}
    function = b""
    for chunk in _DEFINITION.split(ptx):
        if header := _FUNCTION.match(chunk):
            function, chunk = header[1], chunk[header.end() :]
            bodies[function] = chunk
        elif function and bodies[function].count(b"{") >= bodies[function].count(b"}"):
            bodies[function] += chunk  # This chunk starts with a declaration in inline assembly.
    return bodies


def _iter_indexed_constants(ptx: bytes, constants: set[bytes]) -> Iterator[tuple[str, IndexedConstants]]:
    """Yield each function of `ptx` with those of `constants` whose address it or its transitive callees take.

    A function is omitted if it takes no such address, or if an indirect call makes its callees unknown.
    """
    bodies = _parse_function_bodies(ptx)
    referenced_names = {name: list(dict.fromkeys(_NAME_AS_VALUE.findall(body))) for name, body in bodies.items()}
    callees = {name: [callee for callee in names if callee in bodies] for name, names in referenced_names.items()}
    indirect_callers = {name for name, body in bodies.items() if _INDIRECT_CALL.search(body)}
    for function in bodies:
        reachable_functions = find_reachable_nodes([function], callees.__getitem__)
        address_taken = list(
            dict.fromkeys(
                name for callee in reachable_functions for name in referenced_names[callee] if name in constants
            )
        )
        if address_taken and indirect_callers.isdisjoint(reachable_functions):
            text = b"\0".join(bodies[callee] for callee in reachable_functions)
            yield (
                function.decode(),
                IndexedConstants(
                    tuple(map(bytes.decode, address_taken)),
                    _compute_normalized_digest(text, reachable_functions + address_taken),
                ),
            )


def _compute_normalized_digest(text: bytes, names: list[bytes]) -> str:
    """Return a digest of the PTX `text` that is independent of label numbering and of the spelling of `names`."""
    placeholders = {name: b"#%d" % index for index, name in enumerate(names)}
    pattern = b"|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    normalized = re.sub(
        rb"(?<![\w$.%%])(%s)(?=_param_|(?![\w$]))" % pattern, lambda match: placeholders[match[1]], text
    )
    return compute_digest(b" ".join(_NUMBERING_OR_DEBUG_INFO.sub(b"", normalized).split()))[:16]
