"""Making the step fast: precision, compilation and CUDA graph capture.

The choices follow from the hardware and the settings, never from a timing. Each choice rounds
differently, so a close race would let the same command end with different weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from ugac.methods.base import Tensors
from ugac.training.config import RunConfig
from ugac.training.step import StepInputs, TrainStep, copy_state, load_state
from ugac.utils.devices import is_out_of_memory, native_dtype
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

_WARMUP_STEPS = 3
# Compiling takes about this long for each parameter tensor, and saves about a third of a step.
_COMPILE_SECONDS_PER_TENSOR = 0.4
_PIXELS_THAT_REPAY_COMPILING = {"cpu": 5e7, "cuda": 2e9}
# On a CPU, the deep generators take longer to compile, and then save only a sixth of a step.
_SLOW_TO_REPAY = 5


@contextmanager
def training_state(device: torch.device) -> Iterator[None]:
    """Set PyTorch's global switches for training, and give the caller's back afterwards."""
    devices = [] if device.type == "cpu" else [torch.accelerator.current_device_index()]
    with (
        torch.random.fork_rng(devices, device_type=device.type),
        torch.backends.cudnn.flags(enabled=True, benchmark=True),
        torch.enable_grad(),
    ):
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UgacError(
                f"the {device.type} device ran out of memory. Lower data.batch or data.crop "
                "with --set, or use --size small."
            ) from error


def pick_dtype(config: RunConfig, device: torch.device) -> torch.dtype:
    precision = config.runtime.precision
    return native_dtype(device) if precision == "auto" else getattr(torch, precision)


def repays_compiling(config: RunConfig, device: torch.device, parameter_tensors: int) -> bool:
    if config.runtime.compile != "auto":
        return config.runtime.compile
    if device.type not in _PIXELS_THAT_REPAY_COMPILING:
        return False
    factor = _SLOW_TO_REPAY if device.type == "cpu" and config.generator.kind != "local" else 1
    if config.minutes:
        return config.minutes * 60 >= 4 * factor * _COMPILE_SECONDS_PER_TENSOR * parameter_tensors
    pixels = (config.steps or 0) * config.data.batch * config.data.crop**2
    return pixels >= factor * _PIXELS_THAT_REPAY_COMPILING[device.type]


class StepRunner:
    """Runs a step on inputs from the host. Setting it up leaves the step's state as it was."""

    def __init__(
        self,
        step: TrainStep,
        example: StepInputs,
        *,
        compiled: bool,
        captured: bool,
        display: Display,
    ) -> None:
        self.step = step
        self._device = step.device
        self._inputs = StepInputs(*(tensor.to(self._device, copy=True) for tensor in example))
        self._graph: torch.cuda.CUDAGraph | None = None
        self.compiled = compiled
        self.captured = captured and self._device.type == "cuda"
        self._initial = copy_state(step.state())
        if compiled:
            display.say("Compiling the networks. The result is cached for later runs.")
            step.use_compiler(partial(torch.compile, fullgraph=True, dynamic=False))
            try:
                # Each run in one process adds a variant of the same functions.
                with torch._dynamo.config.patch(recompile_limit=256):
                    self._warm_up()
            except Exception as error:  # a missing C++ compiler or Triton, or a fault in either
                cause = str(error).strip().partition("\n")[0][:120]
                display.say(f"Training without compilation, which failed here: {cause}")
                self.compiled = False
                step.use_compiler(None)
        if not self.compiled:
            self._warm_up()
        if self.captured:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._report = self._run()
        self.reset()

    def reset(self) -> None:
        """Undo every step so far."""
        load_state(self.step.state(), self._initial)

    def close(self) -> None:
        """Free the graph. NCCL cannot shut down while one holds its collectives."""
        if self._graph is not None:
            torch.cuda.synchronize()
            self._graph.reset()
            self._graph = None

    def __call__(self, inputs: StepInputs) -> Tensor:
        """Return the step's report as a vector in the order of `names`, valid until the next."""
        on_cuda = self._device.type == "cuda"
        for fixed, fresh in zip(self._inputs, inputs, strict=True):
            # From pinned memory the copy is queued, and the host prepares the next batch meanwhile.
            fixed.copy_(fresh.pin_memory() if on_cuda else fresh, non_blocking=on_cuda)
        if self._graph is None:
            return self._run()
        self._graph.replay()
        return self._report

    def _run(self) -> Tensor:
        report: Tensors = self.step(self._inputs)
        self.names = list(report)
        return torch.stack(list(report.values()))

    def _warm_up(self) -> None:
        """Trigger compilation and cuDNN's search; capture needs that done on a side stream."""
        if not self.captured:
            self._run()
            return
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARMUP_STEPS):
                self._run()
        torch.cuda.current_stream().wait_stream(stream)
