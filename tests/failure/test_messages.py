import pytest

from envdoc.failure.messages import Mismatch, mismatch_in, names_in
from envdoc.failure.model import Failure, Frame

MISMATCHES = {
    "ModuleNotFoundError: No module named 'a.b'": ("module", "", "a.b"),
    "ImportError: cannot import name 'x' from 'a.b' (/v/a/b.py)": ("import", "a.b", "x"),
    "AttributeError: module 'a.b' has no attribute 'x'": ("global", "a.b", "x"),
    "AttributeError: <module 'a' from 'a.py'> does not have the attribute 'x'": (
        "global",
        "a",
        "x",
    ),
    "AttributeError: `np.float_` was removed in NumPy 2.0.": ("global", "numpy", "float_"),
    "AttributeError: 'a.B' object has no attribute 'x'": ("member", "B", "x"),
    "AttributeError: type object 'B' has no attribute 'x'": ("member", "B", "x"),
    "AttributeError: <class 'a.B'> does not have the attribute 'x'": ("member", "B", "x"),
    "TypeError: B.f() got an unexpected keyword argument 'x'": ("keyword", "B.f", "x"),
    "TypeError: f() missing 1 required positional argument: 'x'": ("required", "f", "x"),
    "TypeError: f() got multiple values for argument 'x'": ("arguments", "f", "x"),
    "TypeError: f() takes from 1 to 2 positional arguments but 3 were": ("arguments", "f", "", 3),
}


def failure(line):
    type, _, message = line.partition(": ")
    return Failure(kind="exception", type=type, message=message)


@pytest.mark.parametrize(("line", "said"), MISMATCHES.items())
def test_a_message_says_what_lacks_which_name(line, said):
    assert mismatch_in(failure(line)) == Mismatch(*said)
    assert names_in(*line.split(": ", 1)) == tuple(filter(None, said[2:3]))


@pytest.mark.parametrize(
    "line",
    [
        "ImportError: cannot import name 'x' from partially initialized module 'a'",
        "AttributeError: partially initialized module 'a' has no attribute 'x'",
        "ImportError: /v/a.so: undefined symbol: x",
    ],
)
def test_a_name_that_no_python_file_lacks_is_no_mismatch(line):
    assert (mismatch_in(failure(line)), names_in(*line.split(": ", 1))) == (None, ("x",))


@pytest.mark.parametrize(
    ("call", "owner"),
    [
        ("print(metrics.error(y, f(x), squared=False), flush=True)", "error"),
        ("loss = Error(squared=False)", "Error.__init__"),
        ("a(squared=1) + b(squared=2)", None),
        ("error(y, **options)", None),
        ("error(", None),
    ],
)
def test_the_call_names_the_function_where_a_decorator_does_not(call, owner):
    frames = (
        Frame("train.py", 1, "<module>", call),
        Frame("/v/site-packages/lib/checks.py", 1, "wrapper", "signature.bind(*args, **kwargs)"),
        Frame("/usr/lib/python3.11/inspect.py", 1, "_bind", "raise TypeError("),
    )
    message = "got an unexpected keyword argument 'squared'"
    found = mismatch_in(Failure(kind="exception", type="TypeError", message=message, frames=frames))
    assert found == (owner and Mismatch("keyword", owner, "squared"))
