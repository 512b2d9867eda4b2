"""What the guard costs a script: `python -m benchmarks.guard [ROUNDS]`.

Each workload runs with no guard, under overlays and under Landlock, in fresh processes by turns.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from orchestrator.worker.children import Child
from orchestrator.worker.guard.choosing import Guard
from orchestrator.worker.guard.denying import Denying
from orchestrator.worker.guard.enclosure import Enclosure
from orchestrator.worker.protocol import Job

FILES = 4000
WORKLOADS = """
import io, os, time
began = time.perf_counter()
import torch
print("import torch", time.perf_counter() - began)
device = "cuda" if torch.cuda.is_available() else "cpu"
names = [f"data/{n}.pt" for n in range(%d)]
sample, weights = torch.load(names[0]), torch.zeros(25_000_000)
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8))).to(device)
optimizer, batch = torch.optim.SGD(model.parameters(), 0.01), torch.randn(64, 256, device=device)

def step(_):
    optimizer.zero_grad()
    (loss := model(batch).square().mean()).backward()
    optimizer.step()
    loss.item()

def read(name):
    with open(name, "rb") as file:
        file.read()

def write(name):
    with open(f"out/{name[5:]}", "wb") as file:
        file.write(bytes(16000))

def timed(what, work, items):
    began = time.perf_counter()
    for item in items:
        work(item)
    print(what, (time.perf_counter() - began) / len(items))

os.mkdir("out")
for _ in range(50):
    step(0)
timed("a training step", step, range(300))
timed("open and read 16 kB, first time", read, names)
timed("open and read 16 kB, again", read, names)
timed("torch.load of 16 kB", torch.load, names[:1000])
timed("create and write 16 kB", write, names)
timed("torch.save of 16 kB", lambda n: torch.save(sample, f"out/s{n}.pt"), range(1000))
timed("torch.save of 100 MB", lambda n: torch.save(weights, f"out/w{n}.pt"), range(2))
"""


def guard_for(way, project, root):
    (root / "data").mkdir(parents=True)
    (root / "data/.originals").symlink_to(project)
    guard = Guard(Job(project=str(project), is_whole=True), root, os.environ)
    if way != "overlay":
        guard.files = root / "files"
        kind = Denying if way == "Landlock" else Enclosure
        guard._make = lambda: kind(guard.policy, guard.files)
    return guard


def main(rounds=9):
    import torch

    times = {way: {} for way in ("no guard", "overlay", "Landlock")}
    with tempfile.TemporaryDirectory() as scratch:
        (project := Path(scratch, "project/data")).mkdir(parents=True)
        for number in range(FILES):
            torch.save(torch.randn(4000), project / f"{number}.pt")
        guards = {way: guard_for(way, project.parent, Path(scratch, way)) for way in times}
        for _ in range(rounds):
            for way in random.sample(list(times), len(times)):
                command, began = [sys.executable, "-c", WORKLOADS % FILES], time.perf_counter()
                child = Child(command, os.environ, guards[way], os.sched_getaffinity(0))
                lines = [f"setting up, which is not timed {child.started - began}"]
                child.wait(300)
                for line in [*lines, *child.finish().splitlines()]:
                    what, _, seconds = line.rpartition(" ")
                    if what and seconds[:1].isdigit():
                        times[way].setdefault(what, []).append(float(seconds))
    rows = [
        [what, *(f"{statistics.median(own[what]) * 1e6:,.0f}" for own in times.values())]
        for what in times["no guard"]
    ]
    print(tabulate(rows, ["median, us", *times], disable_numparse=True))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
