"""Pickle a job for workers that have our packages, but none of the user's own files."""

import pickle
import sys
from functools import cache, cached_property, lru_cache
from io import BytesIO
from typing import Any

import cloudpickle

from sims._runner.owners import owner

_CACHED_FUNCTION = type(cache(len))


def dumps(work: Any) -> bytes:
    registered = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if getattr(module, "__name__", "") == name
        and name not in {"__main__", *registered}
        and owner(name) == "user"
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := BytesIO()).dump(work)
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"This experiment cannot be sent to a cluster: {error}. Create that object inside the "
            "function that uses it, or drop --scheduler."
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    """A cloudpickle pickler that also handles cached functions and properties, minus the caches."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, cached_property):
            return cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, _CACHED_FUNCTION) and (
            value.__module__ == "__main__" or owner(value.__module__) == "user"
        ):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Any, settings: dict[str, Any]) -> Any:
    return lru_cache(**settings)(function)
