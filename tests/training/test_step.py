import pytest
import torch
from helpers import assert_same_tensors, snapshot, step_inputs, tiny_config, tiny_step
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ugac.methods import METHODS
from ugac.methods.ugac_plus import UgacPlus
from ugac.training.step import load_state

every_method = pytest.mark.parametrize("name", METHODS)


@every_method
def test_a_non_finite_step_reaches_no_weights_statistics_or_pool(name):
    step, bad = tiny_step(tiny_config(name)), step_inputs(1)
    bad.a[0, 0, 0, 0] = bad.b[0, 0, 0, 0] = float("nan")
    step(step_inputs(0))

    def guarded():
        free = ("average", "failures", "num_batches_tracked")
        return {k: t for k, t in step.state().items() if not any(word in k for word in free)}

    before = snapshot(guarded())
    assert step(bad)["skipped"] == step.failures_in_a_row == 1
    assert_same_tensors(guarded(), before)
    assert all(tensor.isfinite().all() for tensor in step.state().values())
    assert step(step_inputs(2))["skipped"] == step.failures_in_a_row == 0


@pytest.mark.parametrize(
    ("first", "separate", "calls"),
    [(False, False, "fgd"), (True, False, "fdg"), (True, True, "fdfg")],
)
def test_a_method_chooses_its_order_and_passes(first, separate, calls):
    seen = []

    class Spy(UgacPlus):
        discriminator_first, separate_passes = first, separate

        def generate(self, batch):
            seen.append("f")
            return super().generate(batch)

        def generator_losses(self, batch, out):
            seen.append("g")
            assert not any(p.requires_grad for p in self.discriminators.parameters())
            return super().generator_losses(batch, out)

        def discriminator_losses(self, batch, out):
            seen.append("d")
            assert not any(tensor.requires_grad for tensor in out.values())
            return super().discriminator_losses(batch, out)

    assert tiny_step(tiny_config(), kind=Spy)(step_inputs(0))["skipped"] == 0
    assert "".join(seen) == calls


class Tape(TorchDispatchMode):
    """A CUDA graph's rules on a CPU: kernels are recorded once, and replayed without Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        assert not waits & set(kernel.tags), f"{kernel} would wait for the device"
        assert kernel is not torch.ops.aten.lift_fresh.default, "a copy from the host"
        result = kernel(*args, **(kwargs or {}))
        self.calls.append((kernel, (args, kwargs or {}), result))
        return result

    @torch.no_grad()
    def replay(self):
        fresh = {}

        def current(tensor):
            return fresh.get(id(tensor), tensor)

        for kernel, arguments, recorded in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, current, arguments)
            results = tree_leaves(kernel(*args, **kwargs))
            fresh |= zip(map(id, tree_leaves(recorded)), results, strict=True)


@every_method
def test_a_step_recorded_once_replays_like_the_live_one(name):
    config = tiny_config(name, pool=6, **{"data.zoom": 0.1})
    live, recorded, fixed = tiny_step(config), tiny_step(config), step_inputs(0)
    with Tape() as tape:
        recorded(fixed)
    load_state(recorded.state(), live.state())
    for seed in range(3):
        inputs = step_inputs(seed)._replace(schedule=torch.tensor([200 * seed, 1 - seed / 3, 0.5]))
        torch.manual_seed(seed)
        live(inputs)
        load_state(fixed._asdict(), inputs._asdict())
        torch.manual_seed(seed)
        tape.replay()
    assert_same_tensors(recorded.state(), live.state())


@every_method
def test_every_method_traces_without_a_graph_break(name):
    step = tiny_step(tiny_config(name))
    step.use_compiler(lambda function: torch.compile(function, fullgraph=True, backend="eager"))
    step(step_inputs(0))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert step(step_inputs(1))["skipped"] == 0


def test_three_non_finite_steps_in_a_row_are_remembered():
    step, bad = tiny_step(tiny_config()), step_inputs(1)
    bad.a.fill_(float("nan"))
    for inputs in (bad, bad, step_inputs(0), bad, bad):
        step(inputs)
    assert step.failures_in_a_row == 2
    for inputs in (bad, step_inputs(0)):
        step(inputs)
    assert step.failures_in_a_row == 3
