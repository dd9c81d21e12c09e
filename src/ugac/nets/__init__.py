"""Generators and discriminators."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ugac.nets.cascade import CascadeSettings
from ugac.nets.discriminators import MultiScaleSettings, PatchGANSettings
from ugac.nets.imported import ImportedResNetSettings, ImportedUNetSettings
from ugac.nets.local import LocalSettings
from ugac.nets.resnet import ResNetSettings, UnitSettings


def _patchgan_unless_named(value: Any) -> Any:
    return {"kind": "patchgan"} | value if isinstance(value, dict) else value


GeneratorSettings = Annotated[
    LocalSettings
    | CascadeSettings
    | ResNetSettings
    | UnitSettings
    | ImportedResNetSettings
    | ImportedUNetSettings,
    Field(discriminator="kind"),
]
DiscriminatorSettings = Annotated[
    PatchGANSettings | MultiScaleSettings,
    Field(discriminator="kind"),
    BeforeValidator(_patchgan_unless_named),
]
