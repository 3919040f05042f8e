"""The options that several commands share, with the same names as in kubectl.

A command declares one `ConnectionOptions` or `ReportOptions` parameter to accept every field as an option;
see `option_groups.expand_option_groups`.
"""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from extender.cli.completion import complete_context, complete_namespace
from extender.util.errors import InputError
lazy from extender.kube import kubeconfig as kubeconfig_file


class OutputFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


KubeconfigOption = Annotated[
    Path | None, Option("--kubeconfig", help="The kubeconfig file. Default: the same as kubectl's.")
]
ContextOption = Annotated[
    str | None, Option("--context", help="The kubeconfig context.", autocompletion=complete_context)
]
NamespaceOption = Annotated[
    str | None,
    Option(
        "--namespace",
        "-n",
        help="The namespace. Default: that of the kubeconfig context.",
        autocompletion=complete_namespace,
    ),
]
SettingsOption = Annotated[Path | None, Option("--config", help="Stowage's settings file.")]
OutputOption = Annotated[OutputFormat, Option("--output", "-o", help="The output format.")]
SnapshotOption = Annotated[
    list[Path] | None,
    Option(
        "--snapshot",
        metavar="FILE...",
        help="Read saved `kubectl get -o json` or `-o yaml` output instead of a cluster.",
    ),
]
# An option takes one value, so the second and later files after --snapshot are parsed as arguments.
ExtraSnapshotsArgument = Annotated[list[Path] | None, Argument(hidden=True, metavar="MORE_SNAPSHOTS")]


def merge_snapshot_paths(snapshots: list[Path] | None, extra_snapshots: list[Path] | None) -> list[Path]:
    if extra_snapshots and not snapshots:
        raise InputError(
            f"unexpected argument {extra_snapshots[0]}; pass snapshot files after --snapshot, "
            "or see --help for the filter options"
        )
    return [*(snapshots or ()), *(extra_snapshots or ())]


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    """Selects a cluster and a running extender."""

    kubeconfig: KubeconfigOption = None
    context: ContextOption = None
    url: Annotated[
        str | None,
        Option("--url", help="The URL of a running extender. Default: discovered through the kubeconfig."),
    ] = None
    lease: Annotated[
        str | None,
        Option("--lease", metavar="NS/NAME", help="kube-scheduler's lease. Default: discovered from pods."),
    ] = None

    def __post_init__(self) -> None:
        if self.url and self.lease:
            raise InputError("--url and --lease both select an extender; remove one")

    @property
    def uses_kubeconfig(self) -> bool:
        """A URL or a snapshot can belong to any cluster, so with either a kubeconfig must be explicit."""
        return bool(self.kubeconfig or self.context or not self._has_explicit_source)

    @property
    def _has_explicit_source(self) -> bool:
        return bool(self.url)

    def get_default_namespace(self) -> str:
        if not self.uses_kubeconfig:
            return "default"
        return kubeconfig_file.get_default_namespace(self.kubeconfig, self.context)


@dataclass(frozen=True, kw_only=True)
class ReportOptions(ConnectionOptions):
    """The options of a report that can also be built without a running extender."""

    snapshots: SnapshotOption = None
    extra_snapshots: ExtraSnapshotsArgument = None
    settings_path: Annotated[
        Path | None,
        Option("--config", help="Read the cluster with this settings file instead of querying the extender."),
    ] = None
    output_format: OutputOption = OutputFormat.TABLE

    def __post_init__(self) -> None:
        snapshot_paths = self.get_snapshot_paths()
        super().__post_init__()
        if (self.url or self.lease) and (snapshot_paths or self.settings_path):
            flag = "--url" if self.url else "--lease"
            raise InputError(
                f"{flag} queries a running extender, which has its own cluster and settings; "
                "remove it to use --snapshot or --config"
            )

    @property
    def _has_explicit_source(self) -> bool:
        return bool(self.url or self.snapshots)

    def get_snapshot_paths(self) -> list[Path]:
        return merge_snapshot_paths(self.snapshots, self.extra_snapshots)
