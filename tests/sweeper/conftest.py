import pytest


@pytest.fixture(scope="session")
def ray_cluster():
    """One Ray of two nodes for all tests, kept on this machine as the product keeps its own."""
    import ray
    from ray.cluster_utils import Cluster

    from sweeper.driver.cluster import NO_IDLE_WORKERS, WORKERS_ENVIRONMENT, staying_local
    from sweeper.driver.process import environment

    class LocalCluster(Cluster):
        def add_node(self, **options):
            with environment(borrowed_home | NO_IDLE_WORKERS):
                return super().add_node(**{"num_gpus": 0, "object_store_memory": 400 * 2**20} | options)

    with staying_local() as (scratch, borrowed_home), environment({"RAY_TMPDIR": scratch}):
        cluster = LocalCluster()
        try:
            cluster.add_node(num_cpus=1, include_dashboard=False)
            cluster.add_node(num_cpus=1)
            ray.init(
                cluster.address, logging_level="ERROR", log_to_driver=False, runtime_env=WORKERS_ENVIRONMENT
            )
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="session")
def common_home(tmp_path_factory):
    """For sweeps with names of their own: MLflow takes seconds to make its store in a new home."""
    return tmp_path_factory.mktemp("a home, é 50%")
