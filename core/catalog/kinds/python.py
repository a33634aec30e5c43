"""Targets that only a Python adapter knows how to reach. Their further keys are the adapter's own business."""

from pydantic import ConfigDict

from core.catalog.kinds.base import Kind, Operation, Options


class PythonOptions(Options):
    model_config = ConfigDict(extra="allow")


class PythonOperation(Operation):
    model_config = ConfigDict(extra="allow")


KIND = Kind(PythonOperation, "activities.adapters.python.adapter:PythonAdapter", PythonOptions, needs_url=False)
