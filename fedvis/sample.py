"""The sample runs that come with fedvis. sample_data/README.md says how each was made."""

from dataclasses import dataclass
from pathlib import Path

from fedvis.errors import FedvisError
from fedvis.words import listed

DEFAULT_SAMPLE = "dga"


@dataclass(frozen=True)
class Sample:
    file: str  # in `sample_data`; a sweep is a folder
    tab: str  # the one that answers its question
    summary: str

    @property
    def path(self) -> Path:
        """The samples lie inside the package in a wheel, and beside it in a checkout."""
        package = Path(__file__).parent
        return (package if (package / "sample_data").is_dir() else package.parent) / "sample_data" / self.file


SAMPLES = {
    "dga": Sample("dga.h5", "overview", "Four sites detect generated domain names. Where do they disagree?"),
    "poisoned": Sample("poisoned.h5", "audit", "Six parties learn to read digits. Which plants a backdoor?"),
    "hospitals": Sample(
        "synthetic-hospitals.h5", "sites", "Five synthetic hospitals send private summaries. Who gains?"
    ),
    "regression": Sample(
        "synthetic-houses.h5", "threshold", "Four towns predict synthetic house prices. Where are they off?"
    ),
    "sweep": Sample("sweep", "compare", "Three methods, with five seeds each. Which differences are real?"),
}


def sample_path(name: str = DEFAULT_SAMPLE) -> Path:
    """Give the path of a sample, to pass to `fedvis.open_run`.

    Parameters
    ----------
    name : {"dga", "poisoned", "hospitals", "regression", "sweep"}, default "dga"
        Which sample. The sweep is a folder of runs, and each of the others is one file.

    Returns
    -------
    Path

    Raises
    ------
    FedvisError
        If there is no sample of that name.

    Examples
    --------
    >>> sample_path("poisoned").name
    'poisoned.h5'
    """
    if name not in SAMPLES:
        raise FedvisError(f'There is no sample "{name}". The samples are {listed(SAMPLES)}.')
    return SAMPLES[name].path


def sample_tab(path: Path) -> str | None:
    """Give the tab that a run opens on, if it is one of the samples."""
    return next((sample.tab for sample in SAMPLES.values() if sample.path == path), None)
