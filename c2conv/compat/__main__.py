"""Run a Caffe2 script on c2conv: python -m c2conv.compat SCRIPT.py [ARGUMENTS]"""

import os
import runpy
import sys

from c2conv.compat import install
from c2conv.compat.execution import old_numpy


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
    elif not arguments:
        sys.exit(__doc__)
    elif not os.path.isfile(arguments[0]):
        sys.exit(f"error: there is no script {arguments[0]!r}. Check the path")
    else:
        install()
        old_numpy.restore()
        sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.realpath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
