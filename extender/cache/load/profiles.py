"""Each workload's usage, learned from the samples of its pods."""

from collections import OrderedDict

from msgspec import Struct, field

from extender.model.owner import Workload
from extender.model.pod import Pod

# Limits on the profiles of workloads with no running pod, such as CronJobs between runs. The limit per
# namespace keeps one tenant from evicting the profiles of the others.
MAX_IDLE = 20_000
MAX_IDLE_IN_NAMESPACE = 500


class RunningStats(Struct, gc=False):
    """The weighted mean and variance of one resource's samples."""

    weight: float = 0.0  # 0 before the first sample
    mean: float = 0.0
    variance: float = 0.0
    has_warm_sample: bool = False  # some sample was of a warm pod on an unsaturated node
    sole_source: str = ""  # the pod's UID, while every sample is from one pod and none is warm

    def add(self, value: float, pod_uid: str, is_warm: bool) -> None:
        if is_warm:
            self.has_warm_sample, self.sole_source = True, ""
        elif pod_uid != self.sole_source:
            self.sole_source = "" if self.weight else pod_uid
        self.weight = weight = self.weight + 1
        step = (deviation := value - self.mean) / weight
        self.mean += step
        self.variance = (self.variance + step * deviation) * (1 - 1 / weight)

    def reset(self) -> None:
        self.weight = self.mean = self.variance = 0.0
        self.has_warm_sample, self.sole_source = False, ""

    def get_mean(self, default: float) -> float:
        return self.mean if self.weight else default


class Profile(Struct, gc=False):
    cpu: RunningStats = field(default_factory=RunningStats)
    memory: RunningStats = field(default_factory=RunningStats)
    sampled_at: float = 0.0
    pod_count: int = 0  # attached pods


_EMPTY_PROFILE = Profile()


class ProfileStore:
    def __init__(self) -> None:
        self.by_workload: dict[Workload, Profile] = {}
        # Both are ordered from the longest idle.
        self._idle: OrderedDict[Workload, None] = OrderedDict()
        self._idle_by_namespace: dict[str, dict[Workload, None]] = {}

    def get_profile(self, pod: Pod) -> Profile:
        """Return the profile of the pod's workload, or an empty one. Callers must not modify it."""
        return self.by_workload.get(pod.owner.workload, _EMPTY_PROFILE) if pod.owner else _EMPTY_PROFILE

    def get_expected_usage(self, pod: Pod, profile: Profile | None = None) -> tuple[float, float]:
        """Return the mean cores and bytes of `profile` or the pod's workload, else of the pod's prior."""
        profile, prior = profile or self.get_profile(pod), pod.requests.prior
        return profile.cpu.get_mean(prior.cpu), profile.memory.get_mean(prior.memory)

    def get_plausible_usage(self, pod: Pod, profile: Profile | None = None) -> tuple[float, float]:
        """Return the cores and bytes that the pod may reach, or 0 once there is a warm sample."""
        profile, prior = profile or self.get_profile(pod), pod.requests.prior
        return (
            0.0 if profile.cpu.has_warm_sample else prior.peak_cpu,
            0.0 if profile.memory.has_warm_sample else prior.peak_memory,
        )

    def attach_pod(self, workload: Workload) -> Profile:
        """Return the workload's profile, which is not evicted while a pod is attached."""
        if workload in self._idle:
            self._remove_idle(workload)
        profile = self.by_workload.get(workload) or self.by_workload.setdefault(workload, Profile())
        profile.pod_count += 1
        return profile

    def detach_pod(self, workload: Workload) -> None:
        profile = self.by_workload[workload]
        profile.pod_count -= 1
        if profile.pod_count:
            return
        namespace_idle = self._idle_by_namespace.setdefault(workload.namespace, {})
        self._idle[workload] = namespace_idle[workload] = None
        for idle, limit in ((namespace_idle, MAX_IDLE_IN_NAMESPACE), (self._idle, MAX_IDLE)):
            if len(idle) > limit:
                self._remove_idle(oldest := next(iter(idle)))
                del self.by_workload[oldest]

    def _remove_idle(self, workload: Workload) -> None:
        namespace_idle = self._idle_by_namespace[workload.namespace]
        del self._idle[workload], namespace_idle[workload]
        if not namespace_idle:
            del self._idle_by_namespace[workload.namespace]
