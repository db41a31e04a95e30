"""Sending the caller's own functions and classes to a worker. They travel with the job, and are never stored."""

import base64
import sys

import cloudpickle

from outrider.config import TrainConfig
from outrider.core import imports
from outrider.core.errors import InputError
from outrider.core.settings import named_code
from outrider.runtime import inputs


def packed(method: str, config: TrainConfig) -> str:
    """Empty if all code is named by its file or module."""
    names = sorted(imports.handed_over.keys() & {method, *named_code(config).values()})
    if not names:
        return ""
    try:
        objects = cloudpickle.dumps({name: imports.handed_over[name] for name in names})
    except Exception as error:  # whatever an object raises when it is pickled
        raise InputError(
            f"{', '.join(names)} cannot be sent to a worker: {error}. "
            "Let it make what it needs when it is called, or name it as file.py:name."
        ) from error
    digests = {name: dict(inputs.of_code(name)) for name in names}
    return base64.b64encode(cloudpickle.dumps((sys.path, digests, objects))).decode()


def unpack(text: str) -> None:
    """In the worker, which may still hold those of its last job."""
    imports.handed_over.clear()
    inputs.of_shipped_objects.clear()
    if text:
        search_path, digests, objects = cloudpickle.loads(base64.b64decode(text))
        sys.path += [folder for folder in search_path if folder not in sys.path]
        inputs.of_shipped_objects.update(digests)
        imports.handed_over.update(cloudpickle.loads(objects))
