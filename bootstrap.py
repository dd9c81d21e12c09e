"""Set up `.venv` beside this file, then run the demo or the tests in it. Needs only Python.

python bootstrap.py demo [OPTION]...
python bootstrap.py test [PYTEST ARGUMENT]...
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {"demo": ("[viewer,onnx]", ["ugac", "demo"]), "test": ("[dev]", ["pytest"])}


def main(task="", *arguments):
    if sys.version_info < (3, 14):  # noqa: UP036
        sys.exit("ugac needs Python 3.14 or newer.")
    if task not in TASKS:
        sys.exit(__doc__)
    extras, module = TASKS[task]
    if not shutil.which("pip", path=PYTHON.parent):
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing into {ENVIRONMENT}.", flush=True)
    install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"]
    where = ROOT if task == "test" else None
    sys.exit(
        subprocess.call(install, cwd=ROOT)
        or subprocess.call([PYTHON, "-m", *module, *arguments], cwd=where)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
