import os

import pytest

from envdoc.trial.index.settings import read_index_settings
from envdoc.trial.requirements import Wanted


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def test_pips_files_give_way_to_its_variables(tmp_path, monkeypatch):
    (tmp_path / ".pip").mkdir()
    (tmp_path / ".pip/pip.conf").write_text(
        "[global]\nindex-url = https://a.test/simple\nfind-links = /nowhere\n"
        "extra-index-url =\n  https://b.test\n  https://c.test\n"
    )
    settings = read_index_settings()
    assert settings.default == "https://a.test/simple"
    assert (settings.extra, settings.find_links) == (("https://b.test", "https://c.test"), ())
    assert not settings.first_index_wins
    monkeypatch.setenv("PIP_INDEX_URL", "https://d.test")
    assert read_index_settings().default == "https://d.test"


def test_uvs_named_indexes_get_their_logins_by_variable(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(
        '[[tool.uv.index]]\nname = "our-own"\nurl = "https://a.test"\ndefault = true\n'
        '[[tool.uv.index]]\nurl = "https://b.test"\nexplicit = true\n'
    )
    monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "p@ss")
    settings = read_index_settings()
    assert settings.uv_variables()["UV_DEFAULT_INDEX"] == "https://me:p%40ss@a.test"
    assert settings.extra == ()
    assert "p%40ss" not in " ".join(settings.uv_arguments())


def test_a_requirements_file_as_powershell_and_pip_compile_write_it(tmp_path):
    (tmp_path / "limits.txt").write_text("numpy<2\n")
    (tmp_path / "base.txt").write_text("six  # why\n-c limits.txt\n")
    text = (
        "-r base.txt\r\n--extra-index-url https://b.test\r\nidna==3.7 \\\r\n  --hash=sha256:00\r\n"
    )
    (tmp_path / "all.txt").write_bytes(text.encode("utf-16"))
    wanted = Wanted()
    wanted.add_file(tmp_path / "all.txt")
    assert (wanted.requirements, wanted.constraints) == (["six", "idna==3.7"], ["numpy<2"])
    assert wanted.index_options == [("--extra-index-url", "https://b.test")]


def test_uvs_relative_paths_hold_in_a_subfolder(tmp_path, monkeypatch):
    (tmp_path / "uv.toml").write_text('find-links = ["wheels"]\n[[index]]\nurl = "simple"\n')
    for name in ("wheels", "jobs"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "jobs")
    assert read_index_settings().folders == [str(tmp_path / "simple"), str(tmp_path / "wheels")]


def test_a_requirements_file_takes_its_index_s_login_from_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGIN", "me:word")
    (tmp_path / "r.txt").write_text("-i https://${LOGIN}@index.example/${UNSET}")
    (wanted := Wanted()).add_file(tmp_path / "r.txt")
    assert wanted.index_options == [("-i", "https://me:word@index.example/${UNSET}")]
