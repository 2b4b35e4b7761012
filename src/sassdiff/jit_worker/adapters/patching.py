"""Provides the monkey-patching helpers and the mock object that the adapters share."""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def wrap_function(owner: Any, name: str) -> Callable[[Function], None]:
    """Return a decorator that replaces the function or method `name` of `owner` with the decorated function.

    The decorated function receives the original one as its first argument.
    """
    original = getattr(owner, name)

    def install_wrapper(replacement: Function) -> None:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, wrapper)

    return install_wrapper


def create_stub(return_value: object) -> Function:
    return lambda *args, **kwargs: return_value


def set_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def get_source_location(function: Any) -> tuple[str, int]:
    return function.__code__.co_filename, function.__code__.co_firstlineno


def get_qualified_name(function: Any) -> str:
    name = function.__qualname__.replace("<locals>.", "")
    return str(name if function.__module__ in (None, "__main__", "__mp_main__") else f"{function.__module__}.{name}")


class MockCudaObject:
    """A stream, event, graph or context whose methods are no-ops. The patched libraries dictate their names."""

    cuda_stream = ptr = handle = id = index = 0
    done = True
    ELAPSED_MS = 1000.0  # A long duration makes a benchmark choose few repetitions.

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __enter__(self) -> "MockCudaObject":
        return self

    def __exit__(self, *exc_info: object) -> None:
        pass

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, 0

    def record(self, *args: object, **kwargs: object) -> "MockCudaObject":
        return self

    synchronize = use = wait = wait_event = wait_stream = record_event = replay = record

    def is_capturing(self) -> bool:
        return False

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> float:
        return self.ELAPSED_MS
