"""examples/slurm.sh on a real Slurm of one node, which lives in a temporary folder and a network of its own.

A run, a study and two ranks under torchrun each outlast their time limit, and must end with the bits of an unbroken
run. A cancelled job must save, and stay cancelled. It takes about five minutes, nearly all of them waiting.
It needs root, and: apt-get install slurmctld slurmd slurm-client munge iproute2
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tests.support import assert_same_run, checkpoints, record  # noqa: E402

IN_OWN_NETWORK = "--in-own-network"
CONFIGURATION = """
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=64
PartitionName=all Nodes=ALL Default=YES
"""
ENVIRONMENT = """
import os
import time

import gymnasium


class Slow(gymnasium.Wrapper):
    def step(self, action):
        if "SLURM_JOB_ID" in os.environ and not os.environ.get("SLURM_RESTART_COUNT"):
            time.sleep(0.05)
        return super().step(action)


def make():
    return Slow(gymnasium.make("CartPole-v1"))
"""
TRAIN = ("-m", "outrider", "train", "ppo", "--preset=smoke", "--env=slow.py:make", "--steps=16384", "--device=cpu")
TRAIN += ("--ppo.rollout_steps=16",)
COMMANDS = {
    "run": (sys.executable, *TRAIN),
    "study": (sys.executable, *TRAIN, "--trials=2", "--workers=2"),
    "torchrun": (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        *TRAIN,
    ),
}


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def until(condition, what, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(1)


def start_slurm(home, daemons):
    output("ip", "link", "set", "lo", "up")
    output("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # with 127.0.0.1 alone, Slurm finds no IPv4
    output("hostname", "localhost")
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    (home / "munge.key").write_bytes(secrets.token_bytes(128))
    (home / "munge.key").chmod(0o600)

    def start(*command):
        log = daemons.enter_context((home / f"{command[0]}.log").open("w"))
        daemon = daemons.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        daemons.callback(daemon.terminate)

    places = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    start("munged", "--foreground", "--force", *(f"--{flag}={home}/munge.{name}" for flag, name in places.items()))
    until((home / "munge.socket").exists, "munge", 30)
    start("slurmctld", "-D")
    start("slurmd", "-D")
    until(lambda: "idle" in subprocess.getoutput("sinfo"), "the node", 60)


def submit(command, folder, *options):
    return output("sbatch", "--parsable", *options, ROOT / "examples/slurm.sh", *command, "--out", folder).strip()


def about(job, field):
    return output("squeue", "--noheader", "--states=all", "--jobs", job, "--Format", field).strip()


def runs_in(folder):
    return sorted(path.parent for path in Path(folder).rglob("run.json"))


def check():
    Path("slow.py").write_text(ENVIRONMENT)
    jobs = {name: submit(command, name, "--time=2", "--signal=B:USR1@40") for name, command in COMMANDS.items()}
    cancelled = submit(COMMANDS["run"], "cancelled")
    until(lambda: checkpoints(Path("cancelled")), "the first checkpoint")
    output("scancel", cancelled)
    for name, job in jobs.items():
        until(lambda job=job: about(job, "State") in ("COMPLETED", "FAILED", "TIMEOUT"), name)
        assert about(job, "State") == "COMPLETED", Path(f"slurm-{job}.out").read_text()
        assert int(about(job, "RestartCnt")) > 0
        output(*COMMANDS[name], "--out", f"unbroken-{name}")
        for run, unbroken in zip(runs_in(name), runs_in(f"unbroken-{name}"), strict=True):
            assert [resume["exact"] for resume in record(run)["resumes"]] == [True]
            assert_same_run(run, unbroken)
        print(f"{name}: requeued before its time limit, and ended with the bits of an unbroken run", flush=True)
    assert (about(cancelled, "State"), about(cancelled, "RestartCnt")) == ("CANCELLED", "0")
    assert record(Path("cancelled"))["status"] == "interrupted"
    print(f"cancelled: saved, and stayed cancelled ({output('sinfo', '--version').strip()})")


def main():
    # Slurm and torchrun listen on every interface. In a network of their own, loopback is the only one.
    if IN_OWN_NETWORK not in sys.argv:
        os.execvp("unshare", ["unshare", "--net", "--uts", sys.executable, __file__, IN_OWN_NETWORK])
    with tempfile.TemporaryDirectory() as name, ExitStack() as daemons:
        os.chdir(name)
        start_slurm(Path(name), daemons)
        daemons.callback(output, "scancel", "--me")
        check()


if __name__ == "__main__":
    main()
