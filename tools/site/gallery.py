"""How sphinx-gallery runs and orders the examples."""

import logging
import warnings
from pathlib import Path

#: The examples to read first. The others follow by name.
FIRST = ("forrester", "aerofoil", "wing", "battery_fit", "candidates", "reliable_plate", "conductivity")


def reading_order(file: str) -> tuple[int, str]:
    name = Path(file).stem
    return FIRST.index(name) if name in FIRST else len(FIRST), name


def no_arguments(configuration: dict, script: dict) -> list[str]:
    return []


def quick_arguments(configuration: dict, script: dict) -> list[str]:
    return ["--quick"] if "--quick" in Path(script["src_file"]).read_text(encoding="utf-8") else []


def reset_reporting(configuration: dict, file: str | None) -> None:
    """As in the tests, a deprecation in our own code is an error."""
    # Importing the theme's colours turns on every library's INFO messages.
    logging.getLogger().setLevel(logging.WARNING)
    for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
        warnings.filterwarnings("error", category=category, module=r"(mfbo|__main__)\b")
