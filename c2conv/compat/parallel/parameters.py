"""Keep the replicas' parameters equal: at the start, and through the gradients of each step."""

from __future__ import annotations

from c2conv.compat.parallel.replicas import Copies, Replicas
from c2conv.compat.python.core import BlobReference, GradientSlice, Net
from c2conv.compat.python.model_helper import ModelHelper
from c2conv.netdef.build import make_op
from c2conv.netdef.net import Net as NetView


def replicated_state(model: ModelHelper, replicas: Replicas) -> list[Copies]:
    """List the parameters, and the other tensors that the init net gives the devices.

    Those hold the optimizer's state too. A reader, a queue or a mutex stays its device's own.
    """
    params = model.GetAllParams("")
    # An optimizer names a parameter's state after it, also where all devices share the parameter.
    prefixes = (*map(replicas.scope_of, replicas.devices), *(f"{param}_" for param in params))
    ops = (op for op in model.param_init_net.Proto().op if "Create" not in op.type)
    filled = [name for op in ops for name in op.output if name.startswith(prefixes)]
    return replicas.grouped([*params, *filled])


def combine_gradients(model: ModelHelper, replicas: Replicas, is_shared: bool) -> None:
    """Give each parameter the gradient of the whole batch. With `is_shared`, only the master's."""
    summed: set[tuple[BlobReference, ...]] = set()
    for params in replicas.grouped(model.param_to_grad):
        grads = {device: model.param_to_grad[param] for device, param in params.items()}
        first = next(iter(params.values()))
        if not any(isinstance(grad, GradientSlice) for grad in grads.values()):
            if (key := tuple(grads.values())) not in summed:  # two parameters may share a gradient
                summed.add(key)
                replicas.sum_into_first(model.net, grads)
                if not is_shared:
                    replicas.copy_first(model.net, grads)
        elif len(params) > 1 or replicas.shards > 1:
            whole = replicas.gather(model.net, list(grads.values()), first)
            for device, param in list(params.items())[: 1 if is_shared else None]:
                own = whole if param == first else _copied(model.net, replicas, whole, device)
                model.param_to_grad[param] = model.grad_map[param] = own


def _copied(net: Net, replicas: Replicas, grad: GradientSlice, device: int) -> GradientSlice:
    """Each device needs its own, since some updates overwrite the gradient."""
    with replicas.on(device):
        return GradientSlice(*(net.Copy(blob, replicas.split(blob)[1]) for blob in grad))


def share_parameters(model: ModelHelper, replicas: Replicas) -> None:
    """Make every device read the master's parameters, and drop the other copies."""
    masters: dict[str, str] = {}
    for group in replicas.grouped(model.params):
        master, *others = map(str, group.values())
        masters |= dict.fromkeys(others, master)
    for params in (model.params, model.weights, model.biases):
        params[:] = [param for param in params if str(param) not in masters]
    model.param_to_grad = {p: g for p, g in model.param_to_grad.items() if str(p) not in masters}

    init, net = model.param_init_net.Proto(), model.net.Proto()
    for index, op in reversed(list(enumerate(init.op))):
        if op.output and all(name in masters for name in op.output):
            del init.op[index]
    # A nested net also names blobs in its arguments, so those that it reads keep their names.
    outer = [op for op in NetView.from_proto(net).ops if any(op.nested_ops())]
    nested = {name for op in outer for each in (op, *op.nested_ops()) for name in each.inputs}
    dropped = dict(masters)
    aliases = {name: masters.pop(name) for name in sorted(nested.intersection(masters))}
    for proto, renames in ((init, dropped), (net, masters)):
        for blobs in (side for op in proto.op for side in (op.input, op.output)):
            blobs[:] = [renames.get(name, name) for name in blobs]
        proto.external_input[:] = [name for name in proto.external_input if name not in dropped]
    for name, master in aliases.items():
        net.op.insert(0, make_op("Alias", [master], [name]))
