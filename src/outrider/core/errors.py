"""The failures that Outrider explains itself. Anything else is a bug and keeps its traceback."""

import difflib
from collections.abc import Iterable


class OutriderError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1


class InputError(OutriderError):
    """Something the user supplied cannot be used. The message names the cause and the remedy."""

    exit_status = 2


class DamagedFile(InputError):
    """A stored file is cut short, altered, or not ours."""


class UnknownSetting(InputError):
    """`problem` is the message without its pointer to the help, for settings that the help does not list."""

    def __init__(self, name: str, hint: str) -> None:
        super().__init__(name, hint)
        self.problem = f"There is no setting {name!r}. {hint}".strip()
        self._pointer = "" if hint else " `outrider train METHOD --help` lists them."

    def __str__(self) -> str:
        return self.problem + self._pointer


class OtherSettings(InputError):
    """The folder holds a run that this command would not have made."""


class ChangedInputs(InputError):
    """The user's code or files are no longer those that a stored run was made from."""


class ChangedSoftware(ChangedInputs):
    """Only Outrider's own source, or the version of the environment's package, has changed."""


class UntrustedCode(InputError):
    """A stored file names code that the caller has not named too."""

    def __init__(self, setting: str, code: str) -> None:
        super().__init__(setting, code)
        self.setting = setting
        self.code = code

    def __str__(self) -> str:
        flag = "env" if self.setting == "env.id" else "trust"
        return (
            f"This run's {self.setting} is code, which is not run unless you name it again: "
            f"add --{flag} {self.code} (in Python, {flag}=...)."
        )


class NonFiniteError(OutriderError):
    """A NaN or an infinity appeared. The last good checkpoint is untouched."""


class EnvError(OutriderError):
    """An environment's worker process raised, hung or died."""


class Interrupted(OutriderError):
    """A signal stopped the run after it had saved. Repeating the command continues it."""

    exit_status = 75

    def __str__(self) -> str:
        """Its arguments are sentences: the cause, and then any advice."""
        return " ".join(map(str, self.args))


class InexactResume(Exception):
    """Raised by `load_state_dict` of a part that is usable again, but not in the state that was saved."""


class Unrepeatable(InexactResume):
    """The same seeds and actions gave another episode."""


def missing_extra(module: str, extra: str) -> InputError:
    return InputError(f"This needs the package {module}. In your copy of Outrider, run: pip install '.[{extra}]'")


def nearest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, sorted(known), n=1)), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them when they are few."""
    known = sorted(known)
    if match := nearest(word, known):
        return f"Did you mean {match!r}?"
    return f"Choose from: {', '.join(known)}." if 0 < len(known) <= 30 else ""
