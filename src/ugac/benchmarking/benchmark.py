"""`ugac.benchmark`: the paper's study, on any data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ugac.benchmarking.data import (
    benchmark_eval_sets,
    holds_pictures,
    never_trained_on,
    resized,
    trained_on,
)
from ugac.benchmarking.outputs import FILES, write_outputs
from ugac.benchmarking.plan import method_of, plan_methods, update_manifest
from ugac.benchmarking.runner import Evaluators, MethodRunner
from ugac.data.dataset import Dataset
from ugac.data.layout import Sources, find_sources, held_out_splits, oriented, require_outside
from ugac.evaluation.eval_set import EvalSet, some
from ugac.evaluation.evaluator import Evaluator
from ugac.evaluation.held_out import HeldOut
from ugac.evaluation.palette import SAMPLED_IMAGES, Palette, find_labels
from ugac.evaluation.protocol import (
    LabelTask,
    announce_eval_set,
    claimed_folder,
    protocol_facts,
    realism_features,
    require_count,
)
from ugac.evaluation.report.verdict import Finding
from ugac.io.paths import AnyPath, as_path
from ugac.methods import METHODS
from ugac.training.config import merge_settings, reading_settings
from ugac.utils.devices import pick_device
from ugac.utils.errors import Incomplete, UgacError, listing
from ugac.utils.progress import Display

PAPER_SIDE = 256


def benchmark(
    dataset: AnyPath,
    *,
    out: AnyPath,
    methods: Sequence[str] | str | None = None,
    seeds: int = 1,
    search: int = 0,
    preset: str | None = None,
    size: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    swap: bool = False,
    resize: int | None = None,
    settings: Mapping[str, Any] | None = None,
    subject: str | None = None,
    paired: bool | None = None,
    palette: AnyPath | None = None,
    realism: bool | None = None,
    clip: bool = False,
    limit: int | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Train each method with each seed, score it from A to B, and write the report to `out`.

    A method may be listed again as a variant, such as `ugac@wide`, with settings of its own.
    `search` is the most loss weightings that a baseline tries first, in short runs. Return what
    `metrics.json` holds. The same call, made again, resumes. A method that fails does not stop
    the rest; once they are reported, a `UgacError` names it.
    """
    listed = methods.split(",") if isinstance(methods, str) else methods or METHODS
    names = list(dict.fromkeys(name.strip() for name in listed))
    for name in names:
        method_of(name)
    require_count("seeds", seeds, 1, 1000)
    require_count("search", search, 0, 1000)
    require_count("resize", resize, 32, 4096)
    require_count("limit", limit, 1, 10**9)
    options = {"preset": preset, "size": size, "steps": steps, "minutes": minutes}
    overrides = merge_settings(None, settings or {}, options | {"data.subject": subject})
    root, folder, display = as_path(dataset), as_path(out), Display(quiet)
    torch_device, given = pick_device(device), root
    splits = [find_sources(root), *held_out_splits(root).values()]
    side = resize
    if not side and overrides.get("preset") == "paper" and holds_pictures(splits[0][0]):
        side = PAPER_SIDE
    require_outside(folder, [source for sources in splits for source in sources])
    colours, label_domain = _label_side(str(palette), root, display) if palette else (None, None)

    with (
        claimed_folder(folder, "benchmark", FILES),
        resized(root, side, label_domain, folder / ".resized", display) as (root, unreadable),
    ):
        training = Dataset.read(
            oriented(find_sources(root), swap), None, display, reading_settings(overrides)
        )
        plans = plan_methods(names, overrides, training, torch_device)
        unseen = never_trained_on(training, [plan.config.data.held_out for plan in plans])
        domains, seen = (training.a.domain, training.b.domain), trained_on(training, unseen)
        subject = reading_settings(overrides).subject
        del training

        def read(sources: Sources, paired: bool | None) -> EvalSet:
            files = HeldOut.read(oriented(sources, swap), display, subject)
            return EvalSet.of(files, domains, paired)

        eval_set, tuning = benchmark_eval_sets(
            root, read, paired, unseen[:: -1 if swap else 1], tuning=search > 1
        )
        problems = dict.fromkeys(
            unreadable + eval_set.problems + (tuning.problems if tuning else [])
        )
        eval_set = replace(eval_set.thinned(limit), problems=list(problems))
        announce_eval_set(eval_set, display)
        alerts = _leaks(eval_set, seen, display)
        recorded = {"search": search > 1 and search, "swap": swap, "resize": side}
        update_manifest(folder, plans, recorded, display)

        task = None
        if colours:
            pairs = read(find_sources(root), paired)
            in_targets = label_domain == ("A" if swap else "B")
            task = LabelTask(colours, in_targets, pairs if pairs.pairs else None)
        features = realism_features(realism, eval_set, torch_device, display)
        evaluator = Evaluator(eval_set, display, clip=clip, features=features)
        evaluators = Evaluators.build(
            evaluator, task, tuning and tuning.thinned(limit), torch_device
        )

        runner = MethodRunner(root, folder, swap, device, display, evaluators)
        results, failures = [], []
        for plan in plans:
            try:
                results.append(runner.result(plan, seeds, search))
            except UgacError as error:
                failures.append(f"{plan.name}: {error}")
                display.warn(failures[-1])
        if not results:
            raise UgacError(listing(failures))
        alerts += [Finding("bad", "A method did not finish.", failure) for failure in failures]
        facts = protocol_facts(eval_set, [str(given)] * 2, "AB")
        metrics = write_outputs(folder, results, evaluators, alerts, facts, side)
    if failures or problems:
        raise Incomplete(listing([*failures, *problems]), metrics)
    return metrics


def _label_side(palette: str, dataset: Path, display: Display) -> tuple[Palette, str]:
    """Return the palette, and the domain, A or B, whose training images have its colours."""
    a, b = (replace(s, files=some(s.files, SAMPLED_IMAGES)) for s in find_sources(dataset))
    files = HeldOut.read((a, b), display)
    sample = EvalSet.of(files, files.fitted_domains(), paired=False)
    colours, in_b = find_labels(palette, sample)
    return colours, "B" if in_b else "A"


def _leaks(eval_set: EvalSet, seen: Tensor, display: Display) -> list[Finding]:
    leaked = eval_set.seen_files(seen)
    if not leaked:
        return []
    headline = f"{len(leaked)} of the scored files are also training images."
    display.warn(headline)
    return [Finding("bad", headline, "That inflates all scores. Remove them from one split.")]
