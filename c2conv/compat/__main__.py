"""Run a Caffe2 script on c2conv: python -m c2conv.compat SCRIPT.py [ARGUMENTS]"""

import os
import runpy
import sys

import numpy as np

from c2conv.compat import install

# Scripts of Caffe2's time use these, and the NumPy that c2conv needs has dropped them.
_OLD_NUMPY_NAMES = {
    **{kind.__name__: kind for kind in (complex, float, int, object, str)},
    "Inf": np.inf,
    "NaN": np.nan,
    "asscalar": lambda array: array.item(),
    "float_": np.float64,
    "product": np.prod,
    "string_": np.bytes_,
    "unicode_": np.str_,
}


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
    elif not arguments:
        sys.exit(__doc__)
    elif not os.path.isfile(arguments[0]):
        sys.exit(f"error: there is no script {arguments[0]!r}. Check the path")
    else:
        install()
        vars(np).update(_OLD_NUMPY_NAMES)
        sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.realpath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
