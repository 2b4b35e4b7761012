"""Size limits, above which an input is rejected. docs/reliability.md lists them."""

from sassdiff.model.errors import FormatError

DEFAULT_TIMEOUT_SECONDS = 3600.0
GC_THRESHOLD = 100_000  # Most objects live until exit, so Python's default threshold scans them too often.
GIB = 1 << 30
MAX_IMAGE_BYTES = 1 * GIB
MAX_MEMBER_BYTES = 8 * GIB
MAX_UNPACKED_BYTES = 64 * GIB
MAX_JSON_BYTES = 1 * GIB


def validate_size(size: int, limit: int, description: str) -> None:
    if size > limit:
        raise FormatError(
            f"{description} is {size:,} bytes, over the limit of {limit // GIB} GiB. "
            "If it is not corrupt, compare its parts one at a time."
        )
