"""Plans, and the steps that they are made of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from c2conv.compat.building.nets import Net
from c2conv.compat.building.operators import ScopedName
from c2conv.compat.execution.workspaces import proto_of
from c2conv.netdef import schema


def _add_nets(known: dict[str, Any], nets: Iterable[Any]) -> list[Any]:
    """Add nets to `known`, and return those that were not in it."""
    new = []
    for net in nets:
        if (name := proto_of(net).name) not in known:
            known[name] = net
            new.append(net)
        elif known[name] is not net and proto_of(known[name]) != proto_of(net):
            raise AssertionError(f"two different nets have the name {name!r}")
    return new


def _attributes_of(nets: Iterable[Any], name: str) -> list[Any]:
    return [obj for net in nets if isinstance(net, Net) for obj in net.get_attributes(name)]


class ExecutionStep:
    """Nets that run in turn, or substeps that run in turn or side by side."""

    def __init__(self, name: str, nets: Any = None, num_iter: int | None = None) -> None:
        self._step = schema.ExecutionStep(name=name or "step", num_iter=num_iter)
        self._nets: dict[str, Any] = {}
        self._substeps: list[ExecutionStep] = []
        self._is_used = False
        for net in [nets] if isinstance(nets, Net) else nets or ():
            self.AddNet(net)

    @classmethod
    def create_from_proto(
        cls,
        step_proto: schema.ExecutionStep,
        net_obj_dict: dict[str, Net],
        net_proto_dict: Mapping[str, schema.NetDef],
    ) -> ExecutionStep:
        """Rebuild a step. `net_obj_dict` collects the new nets, under their old names."""

        def net_named(name: str) -> Net:
            if name not in net_obj_dict:
                if name not in net_proto_dict:
                    raise AssertionError(f"the step {step_proto.name!r} lacks its net {name!r}")
                net_obj_dict[name] = Net(net_proto_dict[name])
            return net_obj_dict[name]

        step = cls(step_proto.name)
        step._step.CopyFrom(step_proto)
        del step._step.network[:], step._step.substep[:]
        for name in step_proto.network:
            step.AddNet(net_named(name))
        for substep in step_proto.substep:
            step.AddSubstep(cls.create_from_proto(substep, net_obj_dict, net_proto_dict))
        if step_proto.report_net:
            step.SetReportNet(net_named(step_proto.report_net), step_proto.report_interval)
        return step

    def __str__(self) -> str:
        return self._step.name

    def _editable(self) -> schema.ExecutionStep:
        if self._is_used:
            raise AssertionError(f"the step {self.Name()!r} is in a plan or a step already")
        return self._step

    def _used(self) -> schema.ExecutionStep:
        self._is_used = True
        return self._step

    def Name(self) -> str:
        return self._step.name

    def Proto(self) -> schema.ExecutionStep:
        return self._step

    def HasNets(self) -> bool:
        return bool(self._step.network)

    def HasSubsteps(self) -> bool:
        return bool(self._step.substep)

    def Nets(self) -> list[Any]:
        """Return the nets of this step and of its substeps."""
        return list(self._nets.values())

    def get_all_attributes(self, name: str) -> list[Any]:
        return _attributes_of(self.Nets(), name)

    def Substeps(self) -> list[ExecutionStep]:
        return self._substeps

    def AddNet(self, net: Net) -> ExecutionStep:
        if self.HasSubsteps():
            raise AssertionError("a step has either nets or substeps")
        self._editable().network.append(proto_of(net).name)
        _add_nets(self._nets, [net])
        return self

    def AddSubstep(self, substep: ExecutionStep) -> ExecutionStep:
        if self.HasNets():
            raise AssertionError("a step has either nets or substeps")
        if substep.HasNets() or substep.HasSubsteps():
            self._editable().substep.append(substep._used())
            self._substeps.append(substep)
            _add_nets(self._nets, substep.Nets())
        return self

    def SetIter(self, num_iter: int) -> None:
        self._editable().num_iter = num_iter

    def SetOnlyOnce(self, only_once: bool) -> None:
        self._editable().only_once = only_once

    def SetShouldStopBlob(self, should_stop_blob: object) -> None:
        self._editable().should_stop_blob = str(should_stop_blob)

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        self._editable().concurrent_substeps = concurrent_substeps

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        self._editable().num_concurrent_instances = num_concurrent_instances

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        self._editable().create_workspace = create_workspace

    def RunEveryMillis(self, interval: int) -> None:
        self._editable().run_every_ms = interval

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        step = self._editable()
        step.report_net, step.report_interval = proto_of(report_net).name, report_interval
        _add_nets(self._nets, [report_net])


class Plan:
    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        self._plan = schema.PlanDef(name=str(name_or_step))
        self._nets: dict[str, Any] = {}
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    @classmethod
    def create_from_proto(cls, plan_proto: schema.PlanDef) -> Plan:
        plan, protos = cls(plan_proto.name), {net.name: net for net in plan_proto.network}
        nets: dict[str, Net] = {}
        for step in plan_proto.execution_step:
            plan.AddStep(ExecutionStep.create_from_proto(step, nets, protos))
        return plan

    def __str__(self) -> str:
        return self._plan.name

    def Proto(self) -> schema.PlanDef:
        return self._plan

    def Nets(self) -> list[Any]:
        return list(self._nets.values())

    def get_all_attributes(self, name: str) -> list[Any]:
        return _attributes_of(self.Nets(), name)

    def Steps(self) -> list[ExecutionStep]:
        return self._steps

    def AddNets(self, nets: Iterable[Net]) -> None:
        self._plan.network.extend(map(proto_of, _add_nets(self._nets, nets)))

    def AddStep(self, step: ExecutionStep) -> None:
        if step.HasNets() or step.HasSubsteps():
            self._plan.execution_step.append(step._used())
            self._steps.append(step)
            self.AddNets(step.Nets())


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: object = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """Make a step from a net, a step, or a list of nets or of steps."""
    if should_stop_blob is not None and num_iter is not None:
        raise AssertionError("a step has either num_iter or should_stop_blob")
    step = ExecutionStep(default_name)
    settings = schema.ExecutionStep(
        num_iter=1 if should_stop_blob is None and num_iter is None else num_iter,
        concurrent_substeps=concurrent_substeps,
        should_stop_blob=None if should_stop_blob is None else str(should_stop_blob),
        only_once=only_once,
        num_concurrent_instances=num_concurrent_instances,
        create_workspace=create_workspace or None,
        run_every_ms=run_every_ms,
    )
    step.Proto().MergeFrom(settings)
    if report_net is not None:
        step.SetReportNet(report_net, report_interval or 1)
    parts = steps_or_nets if isinstance(steps_or_nets, list | tuple) else [steps_or_nets]
    has_only_nets = all(isinstance(part, Net) for part in parts)
    for part in parts:
        if not (isinstance(part, Net | ExecutionStep | list | tuple) or hasattr(part, "as_step")):
            raise ValueError(f"a step holds nets or steps, not {type(part).__name__}")
        if has_only_nets:
            step.AddNet(part)
        else:
            step.AddSubstep(to_execution_step(part))
    return step


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if hasattr(step_or_nets, "as_step"):  # a NetBuilder or a TaskGroup
        return step_or_nets.as_step(default_name)
    return execution_step(default_name or "step", step_or_nets)


def scoped_execution_step(name: str, *args: Any, **kwargs: Any) -> ExecutionStep:
    return execution_step(ScopedName(name) if name else name, *args, **kwargs)
