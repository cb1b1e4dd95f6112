"""What the tests and the manual's site share. It is not installed."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
