"""One unchanged ResNet-50 script on real Caffe2 and on c2conv.compat: time and memory."""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("compat_script.py")
TASKS = ("inference", "training", "memory")
ROUNDS = 3


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe2", required=True, help="a Python that has Caffe2")
    parser.add_argument("--only", choices=TASKS)
    parser.add_argument("--threads", default="1")
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS=arguments.threads, MKL_NUM_THREADS=arguments.threads)
    os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")  # else Caffe2's MKL is slow on AMD
    print("| Task | Measure | Caffe2 | c2conv |\n| --- | --- | ---: | ---: |")
    for task in [arguments.only] if arguments.only else TASKS:
        # The two sides take turns, and each measure is its best of the rounds.
        commands = (arguments.caffe2,), (sys.executable, "-m", "c2conv.compat")
        count = 1 if task == "memory" else ROUNDS
        rounds = [[run(*command, SCRIPT, task) for command in commands] for _ in range(count)]
        theirs, ours = ({k: min(r[k] for r in side) for k in side[0]} for side in zip(*rounds))
        if not math.isclose(a := theirs.pop("result"), b := ours.pop("result"), rel_tol=1e-2):
            sys.exit(f"{task}: Caffe2 gives {a}, and c2conv {b}")
        for measure, value in theirs.items():
            print(f"| {task} | {measure} | {value:.1f} | {ours[measure]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
