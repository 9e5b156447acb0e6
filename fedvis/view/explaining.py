"""What a user can ask of the models: how to explain, and what to change in an instance."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Explainer:
    method: str = "kernel-shap"
    samples: int = 2048
    seed: int = 0


@dataclass(frozen=True)
class Case:
    """An instance, perhaps edited. `edit` is another text, or features as "name=value, name=value"."""

    instance: int
    edit: str = ""
