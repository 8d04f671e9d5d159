"""An elastic Flyte task that gpuhpa may resize. Register it, and launch `autoscaled`."""

from flytekit import Labels, LaunchPlan, Resources, task, workflow
from flytekit.extend import TaskPlugins
from flytekitplugins.kfpytorch import Elastic
from flytekitplugins.kfpytorch.task import PytorchElasticFunctionTask


class Resizable(Elastic):
    """Elastic, but with workers that restart on failure, for which Elastic has no setting."""


class ResizableTask(PytorchElasticFunctionTask):
    def get_custom(self, settings):
        custom = super().get_custom(settings)
        custom["workerReplicas"]["restartPolicy"] = "RESTART_POLICY_ON_FAILURE"
        return custom


TaskPlugins.register_pythontask_plugin(Resizable, ResizableTask)


@task(
    task_config=Resizable(nnodes="2:8", nproc_per_node=1, max_restarts=100),
    # Without this the workers have no GPU, and the JobScaler says NoGPU.
    limits=Resources(gpu="1"),
    environment={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
)
def train() -> None:
    """Your training. It starts again at each resize, so it must resume as train.py does."""


@workflow
def training() -> None:
    train()


autoscaled = LaunchPlan.get_or_create(
    training, "autoscaled", labels=Labels({"gpuhpa.dev/autoscale": "true"})
)
