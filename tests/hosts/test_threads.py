"""The threads that a call leaves behind, in a process of its own."""

import sys

from hosting import run

HOST = """
import os, sys, threading, time, torch, neml2aot
model = neml2aot.aoti.Model(sys.argv[1], engine="kernel")
torch.set_num_threads(1)
strain = torch.ones(100_000, 6, dtype=torch.float64)
strain[::2] *= 1e-310

def stress(threads):
    model.threads = threads
    return model.forward({"strain": strain})["stress"].numpy().tobytes()

def tasks():
    return set(os.listdir("/proc/self/task"))

before, alone = tasks(), stress(1)
assert tasks() == before
assert stress(3) == alone
helpers = tasks() - before
assert len(helpers) == 2 and stress(2) == stress(3) == alone and tasks() - before == helpers

# A child has none of them: it must neither wait for them in a call, nor as it exits.
for calls in (0, 2):
    if (child := os.fork()) == 0:
        sys.exit(any(stress(3) != alone for _ in range(calls)))
    assert os.waitpid(child, 0)[1] == 0

if torch.set_flush_denormal(True):
    assert stress(3) == stress(1) != alone

caller = threading.Thread(target=stress, args=[4])
caller.start()
while caller.is_alive() or tasks() - before != helpers:
    time.sleep(0.01)
"""


def test_helpers_are_kept_and_survive_neither_their_caller_nor_a_fork(elastic_stub):
    run(sys.executable, "-c", HOST, elastic_stub, timeout=300)
