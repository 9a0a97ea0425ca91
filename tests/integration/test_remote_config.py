"""A configuration file in a bucket."""

from asc_pipeline.cli.configuration.loading import load_command_values
from asc_pipeline.cli.configuration.schema import get_commands


def test_load_command_values_resolves_paths_against_bucket(upload, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/asc.toml").write_text("store = 'store'\n[run]\ndata = '../clips/*.wav'")
    directory_url = upload(tmp_path / "job")
    values = load_command_values(f"{directory_url}/asc.toml", get_commands(), "run")
    assert {value.key.name: value.value for value in values} == {
        "store": f"{directory_url}/store",
        "data": f"{directory_url.rpartition('/')[0]}/clips/*.wav",
    }
