"""Container image names, in the form that kubelets report."""

import sys
from collections.abc import Iterable

from extender.model.api_types import ContainerImage, PodSpec
from extender.util.interning import intern_value

MEGABYTE = 10**6
# A smaller image is pulled in a few seconds.
MIN_LARGE_IMAGE_MEGABYTES = 100
_MAX_IMAGE_MEGABYTES = 10**6
_DEFAULT_REGISTRY = "docker.io"

type NodeImages = tuple[tuple[str, int], ...]  # each name of each large image, with its size in megabytes


def parse_node_images(images: Iterable[ContainerImage]) -> NodeImages:
    sizes = {
        normalize_image_name(name): min(image.size_bytes // MEGABYTE, _MAX_IMAGE_MEGABYTES)
        for image in images
        if image.size_bytes >= MIN_LARGE_IMAGE_MEGABYTES * MEGABYTE
        for name in image.names or ()
    }
    return tuple(map(intern_value, sorted(sizes.items())))


def parse_pod_images(spec: PodSpec) -> tuple[str, ...]:
    names = [container.image for container in (*(spec.containers or ()), *spec.init_containers)]
    names += [volume.image.reference for volume in spec.volumes if volume.image]
    return tuple(dict.fromkeys(map(normalize_image_name, filter(None, names))))


def normalize_image_name(name: str) -> str:
    """Return `registry/repository:tag` or `registry/repository@digest`, with a runtime's defaults applied."""
    reference, _, digest = name.partition("@")
    first, slash, path = reference.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        registry = _DEFAULT_REGISTRY if first == f"index.{_DEFAULT_REGISTRY}" else first
    else:
        registry, path = _DEFAULT_REGISTRY, reference
    if registry == _DEFAULT_REGISTRY and "/" not in path:
        path = f"library/{path}"
    repository, _, tag = path.partition(":")
    return sys.intern(f"{registry}/{repository}" + (f"@{digest}" if digest else f":{tag or 'latest'}"))
