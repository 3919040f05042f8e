"""Builders of operators' workloads, as plain dicts. Each takes a name, then pod templates."""


def build_object(api_version, kind, name, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def build_leader_worker_set(name, leader, worker, worker_count=2):
    group = {"size": worker_count + 1, "leaderTemplate": leader, "workerTemplate": worker}
    return build_object(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, replicas=2, leaderWorkerTemplate=group
    )


def build_job_set(name, driver, worker, worker_count=2):
    jobs = [
        {"name": "driver", "template": {"spec": {"template": driver}}},
        {"name": "worker", "template": {"spec": {"parallelism": worker_count, "template": worker}}},
    ]
    return build_object("jobset.x-k8s.io/v1alpha2", "JobSet", name, replicatedJobs=jobs)


def build_pytorch_job(name, master, worker, worker_count=2):
    specs = {"Master": {"template": master}, "Worker": {"replicas": worker_count, "template": worker}}
    return build_object("kubeflow.org/v1", "PyTorchJob", name, pytorchReplicaSpecs=specs)


def build_mpi_job(name, launcher, worker, worker_count=2):
    specs = {"Launcher": {"template": launcher}, "Worker": {"replicas": worker_count, "template": worker}}
    return build_object("kubeflow.org/v2beta1", "MPIJob", name, mpiReplicaSpecs=specs)


def build_ray_cluster(name, head, worker, worker_count=2):
    groups = [{"groupName": "worker", "replicas": worker_count, "template": worker}]
    return build_object(
        "ray.io/v1", "RayCluster", name, headGroupSpec={"template": head}, workerGroupSpecs=groups
    )


def build_ray_job(name, head, worker, worker_count=2):
    cluster = build_ray_cluster(name, head, worker, worker_count)
    return build_object("ray.io/v1", "RayJob", name, rayClusterSpec=cluster["spec"])


def build_rollout(name, **spec):
    return build_object("argoproj.io/v1alpha1", "Rollout", name, **spec)
