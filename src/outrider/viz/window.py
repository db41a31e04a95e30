"""Frames shown live, at the speed of the video that they would make."""

import os

import numpy as np

from outrider.core.errors import InputError
from outrider.viz.video import load_pygame


class Window:
    """Make it before any environment that renders, since those are sent off screen."""

    def __init__(self, title: str, fps: float) -> None:
        self._pygame = pygame = load_pygame()
        if os.environ.get("SDL_VIDEODRIVER") == "dummy":  # left by an earlier video
            del os.environ["SDL_VIDEODRIVER"]
        pygame.display.quit()
        try:
            pygame.display.init()
            driver = pygame.display.get_driver()
        except pygame.error:
            driver = "dummy"
        if driver in ("dummy", "offscreen") and driver != os.environ.get("SDL_VIDEODRIVER"):
            pygame.display.quit()
            raise InputError("--watch needs a display, and there is none. --video records the same without one.")
        pygame.display.set_caption(title)
        self._clock = pygame.time.Clock()
        self._fps = fps

    def show(self, frame: np.ndarray) -> bool:
        """Space pauses. Returns False once the user has closed the window or pressed Escape."""
        pygame = self._pygame
        is_paused = False
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != frame.shape[1::-1]:
            screen = pygame.display.set_mode(frame.shape[1::-1])
        pygame.surfarray.blit_array(screen, frame.swapaxes(0, 1))
        while True:
            pygame.display.flip()
            self._clock.tick(self._fps)
            for event in pygame.event.get():
                key = event.key if event.type == pygame.KEYDOWN else None
                if event.type == pygame.QUIT or key == pygame.K_ESCAPE:
                    return False
                is_paused ^= key == pygame.K_SPACE
            if not is_paused:
                return True

    def close(self) -> None:
        self._pygame.display.quit()
