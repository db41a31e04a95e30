"""Writes the examples of a format version, once: python -m tests.stored.make VERSION"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

import outrider
from outrider import registry
from tests.support import smoke

STUDY = {"methods": ["ppo"], "preset": "smoke", "seeds": 2, "steps": 256, "settings": {"net.hidden": [4]}}


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    archive = Path(__file__).resolve().with_name(f"format-{sys.argv[1]}.tar.xz")
    if archive.exists():
        sys.exit(f"{archive.name} shows what a release wrote, so it never changes.")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(
            folder
        )  # outside the checkout, and with relative names, so that the records say nothing of this machine
        sys.argv = ["outrider"]
        for method in registry.METHODS:
            outrider.train(method, out=f"runs/{method}", quiet=True, **smoke(method) | {"log.tensorboard": False})
            for older in sorted(Path(f"runs/{method}").glob("checkpoints/step-*"))[:-1]:
                older.unlink()
        outrider.run_study(STUDY, out="study", quiet=True, workers=1)
        for pattern in ("report.*", "output/*", "runs/*/log.txt"):  # these name absolute paths
            for path in Path("study").glob(pattern):
                path.unlink()
        with tarfile.open(archive, "w:xz") as packed:
            for entry in sorted(Path().iterdir()):
                packed.add(entry, filter=anonymous)


if __name__ == "__main__":
    main()
