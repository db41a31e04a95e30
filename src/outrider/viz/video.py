"""MP4 files, streamed frame by frame to the encoder, with no screen."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from types import ModuleType

import numpy as np

from outrider.core import files
from outrider.core.imports import require

_SMALLEST_SIDE = 256


def check_encoder() -> None:
    require("imageio_ffmpeg", "video")
    load_pygame()


def load_pygame() -> ModuleType:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    return require("pygame", "video")


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> Path:
    """Frames are uint8 [height, width, 3]. Returns the file, which has a number added if `path` holds another."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = files.partial_name(path)
    try:
        _encode(aside, map(enlarged, frames), fps)
        files.sync(aside)
        return aside.replace(files.free_name(path, aside))
    finally:
        aside.unlink(missing_ok=True)


def _encode(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    opening = next(frames)
    encoder = require("imageio_ffmpeg", "video").write_frames(
        str(path.resolve()),
        size=opening.shape[1::-1],
        fps=fps,
        macro_block_size=1,
        ffmpeg_log_level="error",
        output_params=["-f", "mp4", "-preset", "veryfast"],
    )
    encoder.send(None)
    try:
        for frame in chain([opening], frames):
            encoder.send(frame)
    finally:
        encoder.close()


def enlarged(frame: np.ndarray) -> np.ndarray:
    """A copy that is large enough to see, with the even sides that H.264 needs."""
    factor = -(-_SMALLEST_SIDE // max(frame.shape[:2]))
    frame = frame[..., :3].astype(np.uint8).repeat(factor, axis=0).repeat(factor, axis=1)
    return np.pad(frame, ((0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)), mode="edge")
