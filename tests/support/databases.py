"""Fill small databases, and run single operators in the current workspace."""

import numpy as np

from c2conv.compat.python import core, utils, workspace
from c2conv.netdef.schema import TensorProtos


def run(op_type, inputs, outputs, **arguments):
    workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **arguments))
    return workspace.FetchBlobs(outputs)


def tensors(*values):
    """Serialize one example. Bytes become a tensor with one string."""
    arrays = [np.array([v], object) if isinstance(v, bytes) else np.asarray(v) for v in values]
    return TensorProtos(protos=map(utils.NumpyArrayToCaffe2Tensor, arrays)).SerializeToString()


def write_examples(db, examples):
    database = workspace.C.create_db(db["db_type"], db["db"], workspace.C.Mode.new)
    transaction = database.new_transaction()
    for number, example in enumerate(examples):
        transaction.put(f"{number:04}", example)
    database.close()


def open_database(db, examples, **arguments):
    write_examples(db, examples)
    run("CreateDB", [], ["reader"], **db, **arguments)
