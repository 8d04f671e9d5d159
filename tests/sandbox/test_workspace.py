import pytest

from gpuhpa_common.process import StartupError
from gpuhpa_sandbox.control_plane.credentials import Authority, write_kubeconfig
from gpuhpa_sandbox.workspace import claim


def test_what_a_killed_run_left_is_cleared_and_other_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with claim(tmp_path) as first:
        authority = Authority("ca", first.state / "pki")
    write_kubeconfig(first.kubeconfig, "https://127.0.0.1:1", authority, {"token": "t"})

    with claim(tmp_path) as second:
        assert not second.kubeconfig.exists()
        assert not authority.certificate.exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["kubeconfig", "sandbox-state/thesis.tex"])
def test_the_users_own_files_are_never_replaced(tmp_path, name):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("mine")

    with pytest.raises(StartupError, match="is not the sandbox's own"), claim(tmp_path):
        pass
    assert file.read_text() == "mine"


def test_two_sandboxes_cannot_share_a_folder(tmp_path):
    with claim(tmp_path) as running:
        running.kubeconfig.write_text("in use")
        with pytest.raises(StartupError, match="already runs"), claim(tmp_path):
            pass
        assert running.kubeconfig.exists()


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(StartupError, match="cannot use"), claim(tmp_path / "file"):
        pass
