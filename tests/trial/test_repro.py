from envdoc.trial.repro import Repro


def test_an_argument_too_long_for_a_file_name_is_no_file(tmp_path):
    (tmp_path / "generate.py").touch()
    repro = Repro(argv=("python", "generate.py", "--prompt", "\u8bad" * 100), cwd=str(tmp_path))
    assert repro.files == [tmp_path / "generate.py"]
