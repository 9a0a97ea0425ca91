"""No dependency reports anywhere. Each subprocess has only a loopback proxy and an empty home."""

import os
import select
import socket
import subprocess
import sys
from contextlib import ExitStack

from tests import servers

# ONNX Runtime first uploads about 10 s after it is imported, so each program outlasts that.
CONTROL_PROGRAM = "import onnxruntime, sys; sys.stdin.read()"
PRODUCT_PROGRAM = """
import sys, time, asc_pipeline, onnxruntime

deadline, (data, recipe, store) = time.monotonic() + 15, sys.argv[1:]
overrides = ["branches.mel.network.int8=true"]
result = asc_pipeline.run(data, recipe=recipe, overrides=overrides, store=store, workers=1)
assert len(asc_pipeline.load_model(result.run, store=store).predict(data)) == 18
time.sleep(max(0, deadline - time.monotonic()))
"""


def build_environment(home, proxy):
    """Return an environment without opt-outs or CI markers, which also disable telemetry."""
    home.mkdir()
    proxy_url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    proxy_names = ["http_proxy", "https_proxy", "all_proxy"]
    inherited_names = {"PATH", "PYTHONPATH", "OMP_NUM_THREADS", "SYSTEMROOT"} & os.environ.keys()
    return {
        **{name: os.environ[name] for name in inherited_names},
        **dict.fromkeys([*proxy_names, *map(str.upper, proxy_names)], proxy_url),
        **dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA"], str(home)),
    }


def has_connection(proxy, timeout=0):
    return bool(select.select([proxy], [], [], timeout)[0])


def test_run_and_predict_send_no_request_and_write_no_device_id(
    data_directory, frozen_recipe, store, tmp_path
):
    with ExitStack() as stack:
        control_proxy, proxy = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)
        )
        stack.enter_context(
            servers.start_process(
                *(sys.executable, "-c", CONTROL_PROGRAM),
                env=build_environment(tmp_path / "control", control_proxy),
                stdin=subprocess.PIPE,
            )
        )
        subprocess.run(
            [sys.executable, "-c", PRODUCT_PROGRAM, data_directory, frozen_recipe, store],
            env=build_environment(tmp_path / "home", proxy),
            check=True,
        )
        assert not has_connection(proxy)
        assert not list((tmp_path / "home").rglob("deviceid"))
        # The control shows that both checks detect ONNX Runtime's default behaviour.
        assert has_connection(control_proxy, timeout=60)
        assert list((tmp_path / "control").rglob("deviceid"))
