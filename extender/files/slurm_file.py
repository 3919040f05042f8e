"""Reading of Slurm's topology.yaml, or of its topology.conf and the files that it includes."""

from pathlib import Path

from extender.files.documents import parse_single_document
from extender.files.text import prefix_errors, read_text
from extender.model.quantities import MIB
from extender.topology.slurm import SlurmTopology, SlurmTopologyBuilder, add_conf_statements
from extender.topology.slurm_yaml import parse_slurm_yaml
from extender.util.errors import InputError, quote_value

MAX_SLURM_BYTES = 8 * MIB  # of all files together
MAX_INCLUDE_DEPTH = 10
MAX_INCLUDE_COUNT = 1000


def read_slurm_file(path: Path) -> SlurmTopology:
    """The suffix of `path` selects the format."""
    text = read_text(path, MAX_SLURM_BYTES)
    if path.suffix.lower() in (".yaml", ".yml"):
        return parse_slurm_yaml(parse_single_document(text))
    reader = _ConfReader()
    reader.add_file(path, text, ())
    return reader.builder.build_topology()


class _ConfReader:
    def __init__(self) -> None:
        self.builder = SlurmTopologyBuilder()
        self._byte_count = 0
        self._include_count = 0

    def add_file(self, path: Path, text: str, ancestors: tuple[Path, ...]) -> None:
        """`ancestors` are the resolved paths of the files whose Include lines led to `path`."""
        resolved_path = path.resolve()
        if resolved_path in ancestors:
            raise InputError("the file includes itself, directly or through other files; remove the cycle")
        self._byte_count += len(text.encode(errors="replace"))
        if self._byte_count > MAX_SLURM_BYTES:
            raise InputError(
                f"the files total more than {MAX_SLURM_BYTES // MIB} MiB; keep only this cluster's switches"
            )
        # Not relative to `resolved_path`: as in Slurm, a symbolic link's includes are beside the link.
        directory, chain = path.absolute().parent, (*ancestors, resolved_path)
        add_conf_statements(self.builder, text, lambda name: self._include_file(directory / name, chain))

    def _include_file(self, path: Path, ancestors: tuple[Path, ...]) -> None:
        with prefix_errors(f"Include {quote_value(path, 300)}"):
            self._include_count += 1
            if len(ancestors) > MAX_INCLUDE_DEPTH:
                raise InputError(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep; merge some files")
            if self._include_count > MAX_INCLUDE_COUNT:
                raise InputError(f"there are more than {MAX_INCLUDE_COUNT} includes; merge some files")
            # Opening a pipe would block indefinitely.
            if path.exists() and not path.is_file():
                raise InputError("expected a regular file; check the path")
            self.add_file(path, read_text(path, MAX_SLURM_BYTES), ancestors)
