"""Generators and discriminators."""

from typing import Annotated

from pydantic import Field

from ugac.nets.cascade import CascadeSettings
from ugac.nets.local import LocalSettings

GeneratorSettings = Annotated[LocalSettings | CascadeSettings, Field(discriminator="kind")]
