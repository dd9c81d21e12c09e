"""Finding out whether a translation keeps or reverses contrast.

Either closes the cycle, and a run hardly ever leaves the one that it starts with. So the generators
are taught a rough version of each, both train for a while, and the more realistic one goes on.
"""

from torch import Tensor

from ugac.domain import Direction
from ugac.metrics.patches import PolarityDistance
from ugac.progress import Display
from ugac.training.checkpoint import copy_state, load_state
from ugac.training.checkup import Checkup
from ugac.training.config import RunConfig
from ugac.training.curator import Curator
from ugac.training.execution import Runner
from ugac.training.feed import Feed
from ugac.training.lessons import LESSON_STEPS, Contrast, lessons, teach

_CONTRASTS: tuple[Contrast, ...] = ("kept", "reversed")
_TRIAL_SHARE = 8  # a trial is at least this many times shorter than the run
_LEAST_TRIAL_STEPS = 50
_CLEAR_LEAD = 0.93  # the ratio of distances that leaves no doubt


def wants_trials(config: RunConfig, checkup: Checkup) -> bool:
    """Tell whether there is a contrast to find. From a photo to its labels, no tone curve leads."""
    if config.contrast != "auto" or config.preset != "photo":
        return config.contrast == "auto"
    curves = (lessons(contrast, checkup, config.data.slices) for contrast in _CONTRASTS)
    return not all(checkup.health(curve).unreal for curve in curves)


def trial_cost(config: RunConfig, steps: int) -> int:
    """Return how many steps' time the trials add to a run of so many."""
    length = _trial_length(config, steps)
    return len(_CONTRASTS) * (length + LESSON_STEPS // 2) if length else 0


def _trial_length(config: RunConfig, steps: int) -> int:
    length = min(config.trial_steps, steps // _TRIAL_SHARE)
    return length if length >= _LEAST_TRIAL_STEPS else 0


def set_contrast(
    runner: Runner, feed: Feed, curator: Curator, config: RunConfig, display: Display
) -> None:
    """Start the networks from the contrast that was asked for, or that wins its trial."""
    step, checkup = runner.step, curator.checkup
    if config.contrast in _CONTRASTS:
        teach(step, config.contrast, checkup, config)
    length = _trial_length(config, config.steps)
    if not length or not step.world.lead(lambda: wants_trials(config, checkup)):
        return
    states, outputs = {}, {}
    with display.bar("Trying both contrasts", 2 * length) as advance:
        for contrast in _CONTRASTS:
            runner.reset()
            teach(step, contrast, checkup, config)
            for done in range(length):
                runner(feed.inputs(done, config.steps))
                if done == length // 2:
                    step.average.restart()
                advance()
            states[contrast] = copy_state(step.state())
            outputs[contrast] = checkup.outputs(curator.averaged())
    chosen, in_doubt = step.world.lead(lambda: decide(outputs, checkup))
    load_state(step.state(), states[chosen])
    step.average.restart()
    curator.contrast_in_doubt.fill_(in_doubt)
    display.say(f"Tried both contrasts; starting from the {chosen} one looks more real.")


def decide(
    outputs: dict[Contrast, dict[Direction, Tensor]], checkup: Checkup
) -> tuple[Contrast, bool]:
    """Return the contrast whose trial went better, and whether that is in doubt."""
    faulty = [checkup.health(outputs[contrast]).idles for contrast in _CONTRASTS]
    if sum(faulty) == 1:
        return _CONTRASTS[faulty.index(False)], False
    judges = {name: PolarityDistance(real) for name, real in checkup.targets.items()}
    kept, turned = (sum(judges[k](x) for k, x in outputs[each].items()) for each in _CONTRASTS)
    # The trials may have met in one mapping, which leaves nothing to doubt.
    first, second = (made["a_to_b"].mean(1).diff().sign() for made in outputs.values())
    opposed = bool((first * second).mean() < 0)
    close = min(kept, turned) > _CLEAR_LEAD * max(kept, turned)
    return "reversed" if turned < kept else "kept", opposed and close
