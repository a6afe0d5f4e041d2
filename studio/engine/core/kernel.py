"""Numba kernels that cost nothing until they are called, so that the window is up before numba is."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

MOST_INTERPRETED_ITEMS, MOST_IN_ALL_CALLS = 200_000, 3_000_000
"""In a kernel's arguments. Beyond that, plain Python would be slower than waiting for the compiler."""

_compiling = threading.RLock()
_is_cache_being_filled: Callable[[], bool] | None = None


@contextmanager
def interpreting_while(is_cache_being_filled: Callable[[], bool]) -> Iterator[None]:
    """While another process fills the cache, run a kernel that is not in it as plain Python, if its input is small."""
    global _is_cache_being_filled
    _is_cache_being_filled = is_cache_being_filled
    try:
        yield
    finally:
        _is_cache_being_filled = None


class _Kernel:
    def __init__(self, function: FunctionType, writes_arguments: bool, **options: bool) -> None:
        self._options = options
        self._function = function
        self._writes_arguments = writes_arguments
        self._compiled: Callable[..., Any] | None = None
        self._linked: Callable[..., Any] | None = None
        self.items_left = MOST_IN_ALL_CALLS
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: Any) -> Any:
        compiled = self._compiled or (self.interpreted() if self._can_wait(arguments) else self.compile())
        return compiled(*(arguments if self._writes_arguments else map(_read_only, arguments)))

    def compile(self) -> Callable[..., Any]:
        with _compiling:
            if self._compiled is None:
                self._compiled = _jit(self._with_callees(_Kernel.linked), self._options)
            return self._compiled

    def linked(self) -> Callable[..., Any]:
        """For other kernels to call. It needs no way in from Python, and no version for each constant argument."""
        from numba.extending import register_jitable

        if self._linked is None:
            self._linked = register_jitable(no_cfunc_wrapper=True, **self._options)(self._with_callees(_Kernel.linked))
        return self._linked

    def interpreted(self) -> Callable[..., Any]:
        return self._with_callees(_Kernel.interpreted)

    def _can_wait(self, arguments: tuple[Any, ...]) -> bool:
        if not _is_cache_being_filled or (items := _items(arguments)) > min(self.items_left, MOST_INTERPRETED_ITEMS):
            return False
        self.items_left -= items
        return _is_yet_to_be_cached(self._function) and _is_cache_being_filled()

    def _with_callees(self, version: Callable[["_Kernel"], Callable[..., Any]]) -> FunctionType:
        function = self._function
        scope = dict(function.__globals__)
        for name in function.__code__.co_names:
            if isinstance(callee := scope.get(name), _Kernel):
                scope[name] = version(callee)
        return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


def _items(argument: Any) -> int:
    return sum(map(_items, argument)) if isinstance(argument, tuple) else int(np.size(argument))


def _is_yet_to_be_cached(function: FunctionType) -> bool:
    from numba.core.caching import FunctionCache

    with suppress(Exception):  # No folder can hold the cache, or it is damaged.
        return not FunctionCache(function)._cache_file._load_index()
    return False


def _jit(function: FunctionType, options: dict[str, bool]) -> Any:
    import numba
    from numba.core.caching import FunctionCache

    class OptionalCache(FunctionCache):  # type: ignore[misc]
        """A full disk, or what one left behind, costs only the time to compile."""

        def load_overload(self, *arguments: Any) -> Any:
            try:
                return super().load_overload(*arguments)
            except Exception:  # Unpickling a damaged file may raise anything.
                with suppress(OSError):
                    self.flush()
                return None

        def save_overload(self, *arguments: Any) -> None:
            with suppress(Exception):
                super().save_overload(*arguments)

    compiled = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **options)
    with suppress(RuntimeError):  # No folder can hold the cache.
        compiled._cache = OptionalCache(function)
    return compiled


def _read_only(argument: Any) -> Any:
    """Numba compiles anew for each mix of writable, read-only and strided arrays; this leaves one."""
    if not isinstance(argument, np.ndarray):
        return argument
    view = np.ascontiguousarray(argument).view()
    view.flags.writeable = False
    return view


def kernel(function: Function) -> Function:
    """Compile on first use: cached, free of the GIL, with read-only arguments.

    Numba's cache misses a change in another file, so kernels that call each other share a module.
    """
    return cast(Function, _Kernel(cast(FunctionType, function), writes_arguments=False))


def mutating_kernel(function: Function) -> Function:
    """A `kernel` that writes into the arrays it is given."""
    return cast(Function, _Kernel(cast(FunctionType, function), writes_arguments=True))


def lean_kernel(function: Function) -> Function:
    """A `mutating_kernel` that makes no arrays. It counts no references, which would cost more than its work."""
    return cast(Function, _Kernel(cast(FunctionType, function), writes_arguments=True, _nrt=False, forceinline=True))


def never_interpreted(a_kernel: Function) -> Function:
    """For a kernel that loops for long over little data, so that it is always worth compiling."""
    cast(_Kernel, a_kernel).items_left = 0
    return a_kernel
