"""`make stress`: faults of every kind must end in a correct run or a clear error, with nothing lost or left running."""

import argparse
import io
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from forks import Command, outrider

from outrider.core import archive
from tests.support import assert_same_run, checkpoints, contents, record, world

ROOT = Path(__file__).resolve().parents[2]
COMMON = ("--preset=smoke", "--checkpoint.seconds=0", "--eval.episodes=2", "--eval.max_steps=30", "--device=cpu")
PPO = ("train", "ppo", *COMMON, "--steps=4096", "--ppo.rollout_steps=16", "--log.every=256", "--eval.every=1024")
KILLED = {
    "ppo": PPO,
    "rnd": ("train", "rnd", *COMMON, "--ppo.rollout_steps=16"),
    "dqn": ("train", "dqn", *COMMON, "--replay.prioritised", "--replay.capacity=500"),
}
KILLED |= {
    method: ("train", method, *COMMON)
    for method in ("sac", "amago", "borel", "varibad", "skipper", "leap", "subgoals", "finetune", "deckard")
}
MEMORY = ("--net.memory=gru", "--net.memory.width=16", "--net.memory.window=4", "--net.memory.burn_in=2")
BONUS = ("--bonus=rnd", "--bonus.width=16", "--bonus.gate")
KILLED |= {f"{method}-memory": (*KILLED[method], *MEMORY) for method in ("dqn", "sac")}
KILLED |= {f"{method}-bonus": (*KILLED[method], *BONUS) for method in ("amago", "varibad", "finetune")}
KILLED |= {f"{method}-native": (*KILLED[method], "--compile=native") for method in ("ppo", "rnd", "dqn")}
LINEAR = ("--net.memory=linear", "--net.memory.width=32")
KILLED["ppo-linear-soap"] = (*PPO, *LINEAR, "--ppo.optimiser=soap", "--ppo.reward_prediction=1", "--env.feedback")
KILLED["dqn-linear"] = (*KILLED["dqn-memory"], *LINEAR)
KILLED["amago-linear"] = (*KILLED["amago"], "--memory=linear", "--memory.width=32")
KILLED |= {f"rnd-{kind}": (*KILLED["rnd"], f"--bonus={kind}") for kind in ("noveld", "e3b", "ngu", "icm")}
KILLED |= {f"dqn-{kind}": (*KILLED["dqn"], f"--bonus={kind}", "--bonus.width=16") for kind in ("e3b", "ngu")}
KILLED["rnd-tolerant-gate"] = (*KILLED["rnd"], "--bonus.gate", "--bonus.tolerance=14", "--bonus.rise=0.5")
MAZE = ("--env=MiniGrid-KeyCorridorS3R1-v0", "--env.backend=batched", "--env.mission=drop")
KILLED["rnd-symbols"] = (*KILLED["rnd"], *MAZE, "--bonus=symbols")
KILLED["ppo-compiled-task"] = (*KILLED["ppo-native"], "--env.backend=batched")
KILLED["dqn-hindsight"] = (*KILLED["dqn"], f"--env={ROOT}/examples/bit_flipping.py:BitFlipping", "--hindsight=future")
SEARCH = """method = "ppo"
preset = "smoke"
candidates = 6
seeds = 2
confirm = 2
ranges.ppo.lr = { log = [1e-4, 1e-2] }
"""
NOBODY = 65534
USERS_FILES = (".env", ".git/HEAD", "notes.txt", "checkpoints/mine.pt", "videos/holiday.mp4", "stages/ppo/notes.txt")
ENVIRONMENT = "from tests.worlds import Constant\n\ndef make():\n    return Constant(reward={})\n"


def is_writing(folder):
    return any(name.endswith(".partial") for *_, names in os.walk(folder) for name in names)


def check_checkpoints(folder):
    for path in folder.glob("**/checkpoints/step-*.safetensors"):
        archive.read(path)
        for name in archive.chunk_names(path):
            archive.read(path.parent / "chunks" / name)


def finish(command, folder, unbroken, text=""):
    Command(*command, "--out", folder).expect(0, text)
    assert_same_run(folder, unbroken)
    assert not is_writing(folder), list(folder.glob("**/*.partial"))


def kills(root, wanted, rng):
    """Half come at a random time after the start, and half at the next write of a file after that."""
    counts, each = Counter(), max(wanted // len(KILLED), 1)
    while counts["kills"] < wanted:
        method = list(KILLED)[counts["runs"] % len(KILLED)]
        command, unbroken, folder = KILLED[method], root / method, root / f"killed{counts['runs']}"
        seconds = json.loads((unbroken / "result.json").read_text())["wall_seconds"]
        for _ in range(min(each, wanted - counts["kills"])):
            process = Command(*command, "--out", folder)
            time.sleep(rng.expovariate(each / seconds))
            if rng.random() < 0.5:
                process.until(partial(is_writing, folder))
            os.kill(process.pid, signal.SIGKILL)
            status, said = process.end()
            assert status in (0, -signal.SIGKILL), said
            if not status:
                break
            counts.update(kills=1, during_a_write=is_writing(folder))
            check_checkpoints(folder)
        finish(command, folder, unbroken)
        counts["runs"] += 1
    return (
        f"{counts['kills']} kills, {counts['during_a_write']} of them during a write, over {counts['runs']} runs of "
        f"{', '.join(KILLED)}: each ended with the bits of an unbroken run"
    )


def begun(root, name):
    Command(*PPO, "--steps=2048", "--out", root / name).expect(0)
    return root / name


def full_disk(root, unbroken, rng):
    """Writes fail beyond a size: in a log, a record or a checkpoint, depending on the size."""
    for size in (0, 300, 3_000, 20_000, 60_000):

        def limit(size=size):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        folder = begun(root, f"full{size}")
        assert "Traceback" not in Command(*PPO, "--out", folder, prepare=limit).expect(1, "Make room")
        check_checkpoints(folder)
        finish(PPO, folder, unbroken)
    return "5 full disks: each was named, and the run then ended with the same bits"


def read_only(root, unbroken, rng):
    def unprivileged():
        if not os.geteuid():
            os.setuid(NOBODY)

    folder = begun(root, "read-only")
    root.chmod(0o755)
    subprocess.run(["chmod", "-R", "a=rX", folder], check=True)
    Command(*PPO, "--out", folder, prepare=unprivileged).expect(2, "Cannot write to")
    Command(*PPO, "--steps=2048", "--out", folder, prepare=unprivileged).expect(0, "test:")
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    finish(PPO, folder, unbroken)
    return "a read-only folder: its result was shown, and training was refused"


def damage(root, unbroken, rng):
    for number in range(10):
        newest = checkpoints(folder := begun(root, f"damaged{number}"))[-1]
        content = bytearray(newest.read_bytes())
        place = int(len(content) ** rng.random())  # often in the header
        content[place] ^= 1 << rng.randrange(8)
        newest.write_bytes(content[:place] if number % 2 else content)
        finish(PPO, folder, unbroken, "Falling back")
    return "5 truncated and 5 bit-flipped checkpoints: each was named, and the one before gave the same bits"


def two_learners(root, unbroken, rng):
    for number in range(5):
        pair = [Command(*PPO, "--out", root / f"shared{number}") for _ in range(2)]
        (first, _), (second, said) = sorted(process.end() for process in pair)
        assert (first, second) == (0, 2) and "Another process is training" in said, said
        finish(PPO, root / f"shared{number}", unbroken)
    return "5 pairs of learners started at once on one folder: one of each was refused"


def faulty_environments(root, unbroken, rng):
    told = {"raise": "the simulator fell over", "hang": "no answer", "nan": "is nan", "nan_reward": "is nan"}
    for workers in (0, 1):
        for fault, text in told.items():
            folder = root / f"{fault}{workers}"
            env = "--env", world("Faulty"), f"--env.kwargs.fault='{fault}'", "--env.kwargs.at=50", "--env.timeout=5"
            Command(*PPO, *env, f"--env.workers={workers}", "--out", folder).expect(1, text)
            check_checkpoints(folder)
            assert checkpoints(folder)
    return "environments that raise, hang or return NaN, in process and in a worker: 8 errors that name the cause"


def dead_workers(root, unbroken, rng):
    for kind, flag in {"workers": "--env.workers=2", "player": "--overlap"}.items():
        Command(*PPO, flag, "--out", root / kind).expect(0)
        for victim in ("worker", "learner"):
            folder = root / f"{kind}-{victim}"
            process = Command(*PPO, flag, "--out", folder).until(partial(checkpoints, folder))
            worker = int(subprocess.getoutput(f"pgrep -P {process.pid}").split()[0])
            os.kill(worker if victim == "worker" else process.pid, signal.SIGKILL)
            process.expect(*((1, "died") if victim == "worker" else (-signal.SIGKILL,)))
            finish((*PPO, flag), folder, root / kind)
    return "a killed worker, a killed player, and a killed learner beside each: no process was left, and no bit changed"


def add_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def refusals(root, unbroken, rng):
    """Each must leave its folder byte for byte as it was."""

    def refuse(folder, text, *flags):
        before = contents(folder)
        Command(*PPO, *flags, "--out", folder).expect(2, text)
        assert contents(folder) == before

    add_files(root / "hidden", USERS_FILES[:2])
    refuse(root / "hidden", "CartPole-v1", "--env=CartPol-v1")
    add_files(root / "project", USERS_FILES)
    refuse(root / "project", "holds other files")
    (root / "project/run.json").write_text('{"status": "of another tool"}')
    refuse(root / "project", "did not write")
    folder = begun(root, "refused")
    add_files(folder, USERS_FILES)
    refuse(folder, "other settings", "--ppo.lr=0.1")
    refuse(root / "hidden", "Choose a smaller size", "--net.hidden=1e6,1e6")
    for path in checkpoints(folder):
        path.unlink()
    refuse(folder, "checkpoints are gone")
    return "6 refused commands on folders with files of the user's: no byte changed"


def edited_environment(root, unbroken, rng):
    """The restart is killed again and again, from its first moments on, while it moves the old run aside."""
    source = root / "edited.py"
    command = (*PPO, f"--env={source}:make", "--steps=1024")
    for reward in (1, 2):
        source.write_text(ENVIRONMENT.format(reward))
        Command(*command, "--out", root / f"pays{reward}").expect(0)
    kills = 0
    for number in range(10):
        folder = root / f"edited{number}"
        shutil.copytree(root / "pays1", folder)
        add_files(folder, USERS_FILES)
        Command(*command, "--out", folder).expect(2, "edited.py")
        restart = (*command, "--changed_inputs=restart")
        for _ in range(3):
            process = Command(*restart, "--out", folder).until((folder / "earlier").exists)
            time.sleep(rng.expovariate(1_000))
            os.kill(process.pid, signal.SIGKILL)
            kills += process.end()[0] == -signal.SIGKILL
        finish(restart, folder, root / "pays2")
        assert [path.name for path in folder.glob("earlier/*")] == ["1"]
        assert_same_run(folder / "earlier/1", root / "pays1")
        assert all((folder / name).read_text() == name for name in USERS_FILES)
    return f"10 edited environments, with {kills} kills of their restarts: both runs and the user's files were whole"


def hang_ups(root, unbroken, rng):
    def without_a_reader():
        reading, writing = os.pipe()
        os.close(reading)
        for descriptor in (1, 2, sys.stdout.fileno()):
            os.dup2(writing, descriptor)

    for number in range(5):
        folder = root / f"hung-up{number}"
        process = Command(*PPO, "--out", folder).until(partial(checkpoints, folder))
        os.kill(process.pid, signal.SIGHUP)
        process.expect(75, "SIGHUP")
        Command(*PPO, "--out", folder, prepare=without_a_reader).end()
        assert record(folder)["status"] == "finished"
        assert_same_run(folder, unbroken)
    return "5 hang-ups, each resumed into a closed pipe: no bit changed"


def branches(root, unbroken, rng):
    before, kills = contents(unbroken), 0
    for state in ("policy", "all"):
        command = (*PPO, "--init", unbroken, f"--init.state={state}", "--steps=8192", "--ppo.lr=1e-4")
        Command(*command, "--out", root / f"branch-{state}").expect(0)
        folder = root / f"killed-branch-{state}"
        for _ in range(8):
            process = Command(*command, "--out", folder).until(folder.exists)
            time.sleep(rng.expovariate(10))
            os.kill(process.pid, signal.SIGKILL)
            kills += process.end()[0] == -signal.SIGKILL
        finish(command, folder, root / f"branch-{state}")
    assert contents(unbroken) == before
    return f"2 branches, with {kills} kills: each ended with the same bits, and no byte of the parent changed"


def searches(root, unbroken, rng):
    """Every other kill comes as a run's result appears, which is before the search has noted it."""
    (root / "search.toml").write_text(SEARCH)
    command = ("search", root / "search.toml", *COMMON[1:], "--steps=1536", "--ppo.rollout_steps=16", "--workers=1")
    whole, folder, kills = root / "search", root / "killed-search", 0

    def results():
        return {(path, path.stat().st_mtime_ns) for path in folder.glob("**/result.json")}

    Command(*command, "--out", whole).expect(0)
    for number in range(10):
        before, process = results(), Command(*command, "--out", folder)
        process.until(lambda before=before: results() - before)
        time.sleep(number % 2 * rng.expovariate(5))
        os.killpg(process.pid, signal.SIGKILL)
        kills += process.end()[0] == -signal.SIGKILL
    Command(*command, "--out", folder).expect(0)
    assert (folder / "winner.toml").read_text() == (whole / "winner.toml").read_text()
    runs = [sorted(path.parent.relative_to(one) for path in one.glob("**/result.json")) for one in (whole, folder)]
    assert runs[0] == runs[1]
    for run in runs[0]:
        assert_same_run(folder / run, whole / run)
    return f"a search, with {kills} kills: the same {len(runs[0])} runs, bit for bit, and the same winner"


def main():
    faults = (faulty_environments, dead_workers, full_disk, read_only, damage, two_learners)
    faults += (refusals, edited_environment, hang_ups, branches, searches)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10 * len(KILLED))
    parser.add_argument("--seed", type=int, default=0)
    names = [fault.__name__ for fault in faults]
    parser.add_argument("--faults", nargs="*", choices=names, default=names)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for method in KILLED if options.kills else ["ppo"]:
            with redirect_stdout(io.StringIO()):  # in this process, so that the forks find everything imported
                assert outrider([*KILLED[method], "--out", str(root / method)]) == 0
        for fault in faults:
            if fault.__name__ in options.faults:
                print(fault(root, root / "ppo", rng))
        print(kills(root, options.kills, rng))


if __name__ == "__main__":
    main()
