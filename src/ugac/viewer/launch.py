"""Starting the viewer, and waiting until it is stopped."""

import time
import webbrowser
from collections.abc import Iterable
from contextlib import suppress

from ugac.inference.translator import Translator, load
from ugac.io.paths import AnyPath, as_paths
from ugac.utils.extras import require
from ugac.utils.progress import Display
from ugac.utils.signals import unwinding


def view(
    model: Translator | AnyPath,
    inputs: AnyPath | Iterable[AnyPath] = (),
    *,
    target: AnyPath | Iterable[AnyPath] = (),
    reverse: bool = False,
    port: int = 0,
    browser: bool = True,
    device: str = "auto",
    quiet: bool = False,
) -> None:
    """Serve a page that shows input, translation and σ on this machine alone, until Ctrl-C.

    `inputs` are the files and folders that it offers; more can be dropped on it. `target` names
    their real counterparts, which are shown beside the translations. Port 0 is any free one. The
    page's address goes to standard output, even if `quiet`.
    """
    require("viewer", "the viewer")
    from ugac.viewer.server import serving

    translator, display = load(model, device=device), Display(quiet)
    translator.domains(reverse=reverse)  # a one-way model refuses at once
    translator.show_warnings(display)
    with (
        unwinding(),  # so that no dropped file stays behind
        serving(translator, as_paths(inputs), as_paths(target), reverse, port, display) as keys,
        suppress(KeyboardInterrupt),
    ):
        print(keys.address, flush=True)
        display.say("Whoever has this address can see the images. Press Ctrl-C to stop.")
        if browser:
            webbrowser.open(keys.single_use_address)
        while True:
            time.sleep(1)
