"""Reading of the settings file, and of the Slurm topology file that it references."""

from pathlib import Path

from extender.files.documents import parse_single_document
from extender.files.slurm_file import read_slurm_file
from extender.files.text import prefix_errors, read_text
from extender.model.quantities import MIB
from extender.model.settings import Settings, parse_settings
from extender.topology.slurm import SlurmTopology
lazy from extender.cache.cluster_cache import ClusterCache  # reading settings must not import NumPy

MAX_SETTINGS_BYTES = MIB


def read_settings(path: Path | None) -> Settings:
    """Return the default settings if `path` is None."""
    if path is None:
        return Settings()
    with prefix_errors(path):
        return parse_settings(parse_single_document(read_text(path, MAX_SETTINGS_BYTES)))


def read_slurm(settings: Settings, settings_path: Path | None) -> SlurmTopology | None:
    """Read topology.slurmFile, if it is set. A relative path starts at the directory of `settings_path`."""
    if settings.topology.slurm_file is None:
        return None
    path = (settings_path.parent if settings_path else Path()) / settings.topology.slurm_file
    with prefix_errors(f"topology.slurmFile {path}"):
        return read_slurm_file(path)


def create_cache(settings_path: Path | None) -> ClusterCache:
    """Return an empty ClusterCache that is configured by the settings file."""
    settings = read_settings(settings_path)
    return ClusterCache(settings, read_slurm(settings, settings_path))
