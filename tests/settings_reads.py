"""Noting which settings the code reads while it runs."""

import dataclasses
import sys

from outrider.core import settings as settings_module

# Copying, comparing, storing or checking a setting is no use of it.
BOOKKEEPING_FILES = {dataclasses.__file__, settings_module.__file__, "<string>"}
BOOKKEEPING_FUNCTIONS = {"__post_init__", "ignored_settings"}


def declarations(settings, prefix=""):
    """By its dotted name, the class that declares each setting, with its field."""
    found = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            found |= declarations(value, f"{prefix}{field.name}.")
        else:
            found[prefix + field.name] = type(settings), field.name
    return found


class Reads:
    def __init__(self, defaults, monkeypatch):
        self._declared = declarations(defaults)
        self._seen = seen = set()

        def noting(settings, name):
            code = sys._getframe(1).f_code
            if code.co_filename not in BOOKKEEPING_FILES and code.co_name not in BOOKKEEPING_FUNCTIONS:
                seen.add((type(settings), name))
            return object.__getattribute__(settings, name)

        # The root's bases too, since a stage has settings of another class.
        for owner in {owner for owner, _ in self._declared.values()} | set(type(defaults).__mro__[:-1]):
            monkeypatch.setattr(owner, "__getattribute__", noting)

    def unread(self):
        return [name for name, declaration in self._declared.items() if not self._is_read(*declaration)]

    def _is_read(self, owner, field):
        declarer = next(base for base in reversed(owner.__mro__) if field in vars(base).get("__annotations__", ()))
        return any(name in (field, "__dict__") and issubclass(reader, declarer) for reader, name in self._seen)
