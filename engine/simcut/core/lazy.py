"""Lazily evaluated attributes."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


def cached_property(method: Callable[[Any], Value]) -> "functools.cached_property[Value]":
    """`functools.cached_property` without the lock of Python 3.11.

    That lock is shared by all instances, and a forked child can inherit it in the locked state.
    """
    descriptor = functools.cached_property(method)
    vars(descriptor)["lock"] = contextlib.nullcontext()
    return descriptor
