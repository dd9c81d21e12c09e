"""A result folder is scored only as one model's answers to the present inputs."""

import os

import pytest
from helpers import GREY16, fill, identity_translator

import ugac


def test_mixed_and_outdated_results_are_named(tmp_path, capsys):
    inputs, truths = (fill(tmp_path / name, 3, seed=seed) for seed, name in enumerate("ab"))
    first, out, report = min(inputs.iterdir()), tmp_path / "out", tmp_path / "report"
    ugac.translate(identity_translator(GREY16), inputs, out=out, quiet=True)
    os.utime(first, (2**32, 2**32))
    ugac.evaluate(out, inputs, truths, out=report, paired=True, quiet=True)
    assert f"{first} was changed" in capsys.readouterr().err
    ugac.translate(identity_translator(GREY16, slices=3), first, out=out, quiet=True)
    with pytest.raises(ugac.UgacError, match="several models"):
        ugac.evaluate(out, inputs, truths, out=report, paired=True, quiet=True)
