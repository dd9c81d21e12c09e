"""Making the step fast: precision, compilation and CUDA graph capture.

The choices follow from the hardware and the settings, never from a timing. Each choice rounds
differently, so a close race would let the same command end with different weights.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ugac.methods.base import Tensors
from ugac.training.config import RunConfig
from ugac.training.step import StepInputs, TrainStep, copy_state, load_state
from ugac.utils.devices import is_out_of_memory, native_dtype, seed_torch
from ugac.utils.distributed import SINGLE
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

# Of a faster step against the plain one. Both lie above what rounding in bfloat16 explains.
_LOSS_TOLERANCE = 0.05
_GRADIENT_TOLERANCE = 0.5
# Compiling takes about this long for each parameter tensor, and saves about a third of a step.
_COMPILE_SECONDS_PER_TENSOR = 0.4
_PIXELS_THAT_REPAY_COMPILING = {"cpu": 5e7, "cuda": 2e9}
# On a CPU it saves only a fifth where convolutions fill the step: in float32, or in deep networks.
_SLOW_TO_REPAY = 5


@contextmanager
def training_state(device: torch.device) -> Iterator[None]:
    """Set PyTorch's global switches for training, and give the caller's back afterwards."""
    # Not `cudnn.flags`, which fails once the caller has set an `fp32_precision`.
    benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with torch.accelerator.device_index(device.index), torch.enable_grad():
            devices = [] if device.type == "cpu" else [torch.accelerator.current_device_index()]
            with torch.random.fork_rng(devices, device_type=device.type):
                yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise UgacError(
            f"the {device.type} device ran out of memory. Lower data.batch or data.crop "
            "with --set, or use --size small."
        ) from error
    finally:
        torch.backends.cudnn.benchmark = benchmark


def pick_dtype(config: RunConfig, device: torch.device) -> torch.dtype:
    precision = config.runtime.precision
    return native_dtype(device) if precision == "auto" else getattr(torch, precision)


def repays_compiling(config: RunConfig, device: torch.device, parameter_tensors: int) -> bool:
    if config.runtime.compile != "auto":
        return config.runtime.compile
    if device.type not in _PIXELS_THAT_REPAY_COMPILING:
        return False
    light = config.generator.kind == "local" and pick_dtype(config, device) == torch.bfloat16
    factor = _SLOW_TO_REPAY if device.type == "cpu" and not light else 1
    if config.minutes:
        return config.minutes * 60 >= 4 * factor * _COMPILE_SECONDS_PER_TENSOR * parameter_tensors
    pixels = (config.steps or 0) * config.data.batch * config.data.crop**2
    return pixels >= factor * _PIXELS_THAT_REPAY_COMPILING[device.type]


class _Outcome(NamedTuple):
    """What one step from the initial state computes."""

    losses: Tensor
    gradients: list[Tensor]  # of each optimizer, up to a factor

    def require_close_to(self, expected: Self) -> None:
        if not expected.losses.isfinite().all():
            return  # a skipped step tells nothing
        if not self.losses.allclose(expected.losses, _LOSS_TOLERANCE, _LOSS_TOLERANCE):
            raise ArithmeticError("its losses differ from the plain step's")
        for own, other in zip(self.gradients, expected.gradients, strict=True):
            if not (own - other).norm() <= _GRADIENT_TOLERANCE * other.norm():
                raise ArithmeticError("its gradients differ from the plain step's")


class StepRunner:
    """Runs a step on inputs from the host. Setting it up leaves the step's state as it was.

    Compilation and capture must each reproduce the step without them, or they are left out.
    """

    def __init__(self, step: TrainStep, example: StepInputs, display: Display) -> None:
        self.step = step
        self._device, self._display = step.device, display
        self._example = example._replace(schedule=torch.ones(3))  # no loss term is held back
        self._inputs = StepInputs(*(tensor.to(self._device, copy=True) for tensor in example))
        self._graph: torch.cuda.CUDAGraph | None = None
        self.compiled = self.captured = False
        self._initial = copy_state(step.state())
        self._probe()
        self.reset()

    def speed_up(self, *, compiled: bool, captured: bool) -> None:
        """Fix the step's form from its present state, to which `reset` then returns."""
        step = self.step
        self._initial = copy_state(step.state())
        # Each process compiles alone, or one that failed would leave the others waiting.
        ranks, step.ranks = step.ranks, SINGLE
        self.compiled = compiled and self._compile()
        step.ranks = ranks
        self.captured = captured and self._device.type == "cuda" and self._capture()
        self.reset()

    def reset(self) -> None:
        """Undo every step since the last `speed_up`."""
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
        return self._run()

    def _run(self) -> Tensor:
        if self._graph is not None:
            self._graph.replay()
            return self._report
        report: Tensors = self.step(self._inputs)
        self.names = list(report)
        return torch.stack(list(report.values()))

    def _probe(self) -> _Outcome:
        self.reset()
        seed_torch(0, self._device)
        momenta = [optimizer.momentum.zero_() for optimizer in self.step.optimizers.values()]
        losses = self(self._example).cpu()
        return _Outcome(losses, [each.to("cpu", copy=True) for each in momenta])

    def _succeeds(self, name: str, attempt: Callable[[], object]) -> bool:
        try:
            attempt()
        except Exception as error:  # a missing C++ compiler or Triton, or a fault in PyTorch
            cause = f"failed here: {str(error).strip().partition('\n')[0][:120]}"
            if is_out_of_memory(error):
                cause = "needs more memory than there is."
            self._display.warn(f"Training without {name}, which {cause}")
            return False
        return True

    def _compile(self) -> bool:
        expected = self._probe()
        self._display.say("Compiling the networks. The result is cached for later runs.")
        # With the eager step's random numbers, so that the two can be compared.
        options = {"fallback_random": True}
        self.step.use_compiler(
            partial(torch.compile, fullgraph=True, dynamic=False, options=options)
        )
        with (
            # Each run in one process adds a variant of the same functions.
            torch._dynamo.config.patch(recompile_limit=256),
            torch._functorch.config.patch(backward_pass_autocast="off"),
        ):
            if self._succeeds("compilation", lambda: self._probe().require_close_to(expected)):
                return True
        self.step.use_compiler(None)
        return False

    def _capture(self) -> bool:
        def by_all(attempt: Callable[[], object]) -> bool:
            return not self.step.ranks.all_max(not self._succeeds("a CUDA graph", attempt))

        expected = self._probe()
        if by_all(self._record) and by_all(lambda: self._probe().require_close_to(expected)):
            return True
        self.close()
        return False

    def _record(self) -> None:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):
                self._run()  # libraries set up their workspace for each stream
                # Other threads of the caller's program may use CUDA meanwhile.
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    self._report = self._run()
        except Exception:
            # Until a capture ends well, CUDA's random number generator refuses to draw.
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                torch.rand(1, device=self._device)
            raise
        finally:
            torch.cuda.current_stream().wait_stream(stream)
        self._graph = graph
