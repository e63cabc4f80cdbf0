import pytest

from envdoc.errors import EnvdocError
from envdoc.trial.conda.condarc import read_condarc, without_login


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("CONDA_CHANNELS", "CONDA_CHANNEL_ALIAS", "CONDARC", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "env").mkdir()
    return tmp_path


def test_nearer_settings_come_first(home, monkeypatch):
    (home / ".condarc").write_text("channels: [far, near]\nchannel_alias: http://127.0.0.1/far")
    (home / "env/.condarc").write_text("channels: [near]\nchannel_alias: http://127.0.0.1/near")
    monkeypatch.setenv("CONDA_CHANNELS", "first, second")
    condarc = read_condarc(str(home / "env"))
    assert condarc.channels[:4] == ["first", "second", "near", "far"]
    assert condarc.alias == "http://127.0.0.1/near"


@pytest.mark.parametrize("text", ["channels: [", "channels: one"])
def test_settings_that_cannot_be_read_are_named(home, text):
    (home / ".condarc").write_text(text)
    with pytest.raises(EnvdocError, match=r"\.condarc"):
        read_condarc(None)


def test_a_login_is_no_part_of_a_channels_address():
    assert without_login("http://me:pw@127.0.0.1/t/tk-1/main") == "http://127.0.0.1/main"
