"""Runs a command in a fork of this process, which spares it the imports, and in a process group of its own."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a fork keeps no threads

from outrider.cli.main import main as outrider


class Command:
    def __init__(self, *arguments, prepare=lambda: None):
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        reading, writing = os.pipe()  # not a file, which a full disk would stop too
        sys.stdout.flush()
        if not (pid := os.fork()):
            self._become(writing, list(map(str, arguments)), prepare)
        os.close(writing)
        self.pid, self._copier = pid, subprocess.Popen(["cat"], stdin=reading, stdout=self._output)
        os.close(reading)

    @staticmethod
    def _become(output, arguments, prepare):
        os.setsid()
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it would be ignored
        for descriptor in (1, 2):
            os.dup2(output, descriptor)
        sys.stdout = sys.stderr = os.fdopen(output, "w", buffering=1)
        status = 1
        try:
            prepare()
            status = outrider(arguments)
        except BaseException:
            traceback.print_exc()
        os._exit(status)

    def is_running(self):
        return not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def until(self, condition):
        while self.is_running() and not condition():
            time.sleep(0.0005)
        return self

    def end(self):
        """Its exit status and its output. Its workers share that, so it closes only when none is left."""
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._copier.wait(30)
        self._output.seek(0)
        return status, self._output.read()

    def expect(self, status, text=""):
        found, said = self.end()
        assert found == status and text in said, (found, said)
        return said
