"""Compilation and graph capture agree with the plain step, and never cost a run."""

import pytest
import torch
import torch._inductor.config
import torch._inductor.cpp_builder
from helpers import fill, read_dataset, step_inputs, tiny_config, tiny_method

from ugac.methods import METHODS
from ugac.nets.generator import Slab
from ugac.training.execution import StepRunner, training_state
from ugac.training.step import TrainStep
from ugac.training.trainer import Trainer
from ugac.utils.devices import native_dtype, pick_device
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CPU = torch.device("cpu")


def run_steps(name="ugac-plus", device="cpu", settings=None, dtype=torch.float32, **wanted):
    """Return the runner, three steps' reports and the first one's gradients."""
    config = tiny_config(name, **(settings or {}))
    method = tiny_method(config, a=Slab(3), b=Slab(3)).to(device, memory_format=torch.channels_last)
    step = TrainStep(method, config, dtype)
    runner = StepRunner(step, step_inputs(9, 3, 3), Display())
    # Probing each instruction set would start a compiler and a Python of its own.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": True}):
        runner.speed_up(**{"compiled": False, "captured": False} | wanted)
    reports, means = [], []
    for seed in range(3):
        torch.manual_seed(seed)
        reports.append(runner(step_inputs(seed, 3, 3)).clone())
        means.append(torch.cat([each.momentum for each in step.optimizers.values()]))
    return runner, torch.stack(reports), means[0]


def assert_agree(fast, eager, tolerance=1):
    torch.testing.assert_close(
        fast[1][0], eager[1][0], rtol=2e-3 * tolerance, atol=2e-3 * tolerance
    )
    torch.testing.assert_close(fast[1], eager[1], rtol=0.05 * tolerance, atol=0.05 * tolerance)
    assert (fast[2] - eager[2]).norm() < 0.02 * tolerance * eager[2].norm()


def test_the_compiled_step_agrees_with_the_eager_one():
    try:
        torch._inductor.cpp_builder.get_cpp_compiler()
    except RuntimeError:
        pytest.skip("needs a C++ compiler")
    one_level = {"generator.widths": [8], "generator.blocks": [1]}
    fast = run_steps(settings=one_level, compiled=True)
    assert fast[0].compiled
    assert_agree(fast, run_steps(settings=one_level))


def raising(error):
    def spoil(_):
        raise error

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: 2 * x, "its losses differ"),
        (lambda x: x * float("nan"), "its losses differ"),
        (lambda x: 2 * x.detach() - x, "its gradients differ"),
        (raising(RuntimeError("no Triton")), "failed here: no Triton"),
        (raising(torch.OutOfMemoryError()), "needs more memory"),
    ],
)
def test_a_faulty_compiler_is_left_out_and_changes_nothing(monkeypatch, capsys, spoil, message):
    def faulty(function, **_):
        return lambda *given: {name: spoil(x) for name, x in function(*given).items()}

    monkeypatch.setattr(torch, "compile", faulty)
    runner, reports, _ = run_steps(compiled=True)
    assert not runner.compiled
    assert message in capsys.readouterr().err
    assert torch.equal(reports, run_steps()[1])


def test_too_little_memory_halves_the_batch(tmp_path, monkeypatch, capsys):
    dataset = read_dataset(*(fill(tmp_path / name, 4) for name in "AB"))
    original, room = TrainStep.__call__, 2

    def limited(step, inputs):
        if len(inputs.a) > room:
            raise torch.OutOfMemoryError
        return original(step, inputs)

    monkeypatch.setattr(TrainStep, "__call__", limited)
    arguments = tiny_config(**{"data.batch": 8}), dataset, CPU, Display()
    assert Trainer.that_fits(*arguments).config.data.batch == 2
    assert "lowered to 2" in capsys.readouterr().err
    room = 0
    with pytest.raises(UgacError, match="ran out of memory"), training_state(CPU):
        Trainer.that_fits(*arguments)


def test_the_callers_precision_and_switches_survive(request):
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    request.addfinalizer(lambda: setattr(convolutions, "fp32_precision", before))
    with training_state(CPU):
        assert torch.backends.cudnn.benchmark
    assert not torch.backends.cudnn.benchmark
    assert convolutions.fp32_precision == "ieee"


def test_a_gpu_is_chosen_by_its_number(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert pick_device("cuda:1") == pick_device(torch.device("cuda", 1)) == torch.device("cuda:1")
    with pytest.raises(UgacError, match="cuda:0, cuda:1"):
        pick_device("cuda:2")


@needs_gpu
@pytest.mark.parametrize("name", METHODS)
def test_on_a_gpu_the_captured_step_agrees_with_the_eager_one(name):
    dtype = native_dtype(torch.device("cuda"))
    fast = run_steps(name, "cuda", dtype=dtype, captured=True)
    assert fast[0].captured
    assert_agree(fast, run_steps(name, "cuda", dtype=dtype), tolerance=5)


@needs_gpu
@pytest.mark.parametrize("name", METHODS)
def test_on_a_gpu_the_compiled_step_passes_its_check(name):
    dtype = native_dtype(torch.device("cuda"))
    runner, reports, _ = run_steps(name, "cuda", dtype=dtype, compiled=True, captured=True)
    assert runner.compiled and runner.captured and reports.isfinite().all()


@needs_gpu
@pytest.mark.parametrize("fault", [torch.Tensor.item, raising(torch.OutOfMemoryError())])
def test_on_a_gpu_training_goes_on_after_a_failed_capture(monkeypatch, capsys, fault):
    eager, original = run_steps(device="cuda"), TrainStep.__call__

    def faulty(step, inputs):
        report = original(step, inputs)
        if torch.cuda.is_current_stream_capturing():
            fault(report["skipped"])
        return report

    monkeypatch.setattr(TrainStep, "__call__", faulty)
    recovered = run_steps(device="cuda", captured=True)
    assert not recovered[0].captured
    assert "Training without a CUDA graph" in capsys.readouterr().err
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert_agree(recovered, eager)
