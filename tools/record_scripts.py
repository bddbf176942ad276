"""Record what real Caffe2 prints for each of tests/compat/scripts/*.py, as NAME.json beside it.

Use a Python that has Caffe2; docs/development.md says how to get one.
"""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "compat" / "scripts"

if __name__ == "__main__":
    for script in sorted(FOLDER.glob("*.py")):
        printed = subprocess.check_output([sys.executable, "-B", script], text=True)
        script.with_suffix(".json").write_text(printed.splitlines()[-1] + "\n")
