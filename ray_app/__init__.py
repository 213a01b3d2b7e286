"""Runs the models on Ray Train, Ray Data and Ray Serve."""

import os


def get_cluster_address() -> str | None:
    """Return the cluster address in RAY_ADDRESS, or None if Ray is to be embedded.

    Ray Jobs sets the variable for a submitted job. An HTTP address is that of the Jobs API, which only `submit` uses.
    """
    address = os.environ.get("RAY_ADDRESS")
    if not address or address == "local" or address.startswith(("http://", "https://")):
        return None
    return address


# Ray reads the following variables when it is imported.
os.environ.update(
    # Send no usage statistics.
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled://",
    # Run workers in this virtual environment.
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    # Ray Serve's hand-off of a request between threads takes as long as running a small model.
    RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD="0",
    RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP="0",
    # Keep the working directory of Ray Train's workers.
    RAY_CHDIR_TO_TRIAL_DIR="0",
    # The driver recovers after a node is lost, so it needs no extra process that watches for preemption notices.
    RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
)
if not get_cluster_address():
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Binds an embedded Ray to 127.0.0.1.
