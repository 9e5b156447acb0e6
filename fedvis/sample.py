"""Where the sample run is."""

from pathlib import Path


def sample_path() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return (package if (package / "sample_data").is_dir() else package.parent) / "sample_data" / "dga.h5"
