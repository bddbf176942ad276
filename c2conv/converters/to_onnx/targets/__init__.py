"""What the runtimes that run our ONNX get wrong, and the rewrites around that.

`catalog.py` lists the targets, and each has a table of faults in the file of its name.
`portable.py` holds what several share, and `simplifying.py` works out shapes and constants.
`regions.py` rewrites a detector's heads, `scatters.py` sums by index without a race, and
`checks.py` recognizes an export's checks of its inputs. `narrow_integers.py` holds OpenVINO's rows
for integers. `onnxruntime.py` has further rows and rewrites in `fusions.py`, `integers.py`,
`quantization.py` and `recurrent.py`. `workarounds.py` applies a table to a model.
It uses the analyses in `precision.py` and `magnitudes.py`, so that a node keeps its plain form
wherever that is right.

The package sees only ONNX graphs, which need not be ours. It may import the exporter's builder,
but no export rule.
"""
