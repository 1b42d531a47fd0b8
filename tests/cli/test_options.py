import pytest


@pytest.mark.parametrize("path", [".", "taken/gates.xml", "taken/new/gates.xml"])
def test_a_junit_file_that_cannot_be_written_is_refused_before_any_call(here, command, path):
    (here.folder / "taken").touch()
    here.write(1)
    assert f"cannot write {path}" in command("run", "eval.yaml", "--junit", path, code=2).err
    assert here.sim.requests == 0
