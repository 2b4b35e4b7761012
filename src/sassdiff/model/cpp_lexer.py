"""The lexical rules of C++: comments, literals and tokens."""

import re
from collections.abc import Iterator

_STRING_CONTENTS = rb'(?:[^"\\\n]|\\(?s:.))*'
_RAW_STRING_CONTENTS = rb"(?P<delimiter>[^\s()\\]{0,16})\((?s:.*?)\)(?P=delimiter)"
# The lookahead skips other characters quickly. A character literal has one character here, so that the digit
# separators in 1'000'000 do not open one.
_COMMENT_OR_LITERAL = re.compile(
    rb"""
    (?=[R"'/])
    (?: (?P<literal>
            R" (?: (?<!\wR") | (?<=\b[uUL]R") | (?<=\bu8R") ) %s "
          | " %s "
          | ' (?:\\.|[^'\\\n]) ' )
      | /\* (?s:.*?) \*/
      | // (?:\\\n|.)* )
    """
    % (_RAW_STRING_CONTENTS, _STRING_CONTENTS),
    re.VERBOSE,
)
# The pairs of characters that are adjacent in some operator. White space between any others is insignificant.
_OPERATOR_PAIR = rb"[-+*/%&|^<>=!]=|\+\+|--|->|>\*|\.\*|\.\.|::|<<|>>|=>|&&|\|\||\^\^|\#\#|<:|:>|<%|%>|%:|:%|\[:|:\]"
_IDENTIFIER_CHARACTER = rb"[\w$\\\x80-\xff]"
_TOKEN = re.compile(
    rb"""
    (?<=\n)[ \t]*\#.*
    | (?:u8|[uUL])? (?: R"%(raw_string)s" | "%(string)s" | '(?:[^'\\\n]|\\.)*' ) %(letter)s*
    | \.?\d (?:[eEpP][+-]|'\w|\.|%(letter)s)*
    | %(letter)s+
    | (?:(?=%(operator_pair)s).)* \S
    """
    % {
        b"raw_string": _RAW_STRING_CONTENTS,
        b"string": _STRING_CONTENTS,
        b"letter": _IDENTIFIER_CHARACTER,
        b"operator_pair": _OPERATOR_PAIR,
    },
    re.VERBOSE,
)
_SPACE_UNLESS_NEWLINE = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))


def iter_tokens(text: bytes) -> Iterator[re.Match[bytes]]:
    """Yield the tokens of `text`, which has no comments. A directive is one token.

    In ambiguous cases two tokens are joined, so texts with equal tokens here have equal tokens for the compiler.
    """
    return _TOKEN.finditer(text)


def tokenize(text: bytes) -> list[bytes]:
    return [token[0] for token in iter_tokens(text)]


def strip_comments(text: bytes) -> bytes:
    """Replace each comment in `text` with one space, as the preprocessor does. A space also follows each literal."""
    return _COMMENT_OR_LITERAL.sub(rb"\g<literal> ", text)


def mask_comments(text: bytes) -> bytes:
    """Replace the comments in `text` with spaces, and keep the offset and line number of everything else."""
    return _COMMENT_OR_LITERAL.sub(lambda match: match["literal"] or mask_text(match[0]), text)


def mask_text(text: bytes) -> bytes:
    """Replace every byte of `text` with a space, except for newlines."""
    return text.translate(_SPACE_UNLESS_NEWLINE)


def compute_line_offsets(text: bytes) -> list[int]:
    """Return the offset at which each line of `text` starts, followed by one that is past the end."""
    return [0, *(newline.end() for newline in re.finditer(rb"\n", text)), len(text) + 1]
