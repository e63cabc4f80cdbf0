import json
import os
import textwrap
from functools import partial
from pathlib import Path

import jsonschema
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.diagnosis import report_schema

from envdoc.diagnose.report import Report
from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import (
    CondaChange,
    CondaPackage,
    Fingerprint,
    Host,
    Interface,
    Network,
    Package,
    Python,
)
from envdoc.fingerprint.saved import read_saved
from envdoc.render.report import (
    COMMENT_LIMIT,
    report_json,
    report_markdown,
    report_text,
)

SAVED = Path(__file__).with_name("saved")
SCHEMA = Path(__file__).parents[2] / "docs" / "report.schema.json"

awkward = st.sampled_from(
    ["```", "</details>", "> x", "a b", " ", '{"schema": 1', "\x1b[2J", "\r\n"]
)
texts = st.text(max_size=8) | awkward
maybe = st.none() | texts
fingerprints = st.builds(
    Fingerprint,
    python=st.builds(Python, version=texts.filter(bool)),
    packages=st.lists(st.builds(Package, name=texts, version=texts, installer=maybe, url=maybe)),
    conda_packages=st.lists(
        st.builds(CondaPackage, name=texts, version=texts, build=maybe, channel=maybe)
    ),
    host=st.builds(Host, os=maybe),
    variables=st.dictionaries(texts, texts, max_size=4),
)


def small(**fields):
    return Fingerprint(**{"python": Python(version="3.11.7"), "packages": [], **fields})


@settings(max_examples=60)
@given(fingerprints, st.sampled_from(["", "> ", "> > ", "    "]), st.sampled_from(["\n", "\r\n"]))
def test_a_report_reads_back_from_a_quoted_reply(fingerprint, quote, newline):
    report = Report(fingerprint=fingerprint)
    for text in (report_markdown(report), report_json(report)):
        reply = newline.join(quote + line for line in text.split("\n"))
        assert read_saved(f"It fails {{here}}:\n{reply}\nand again\n{text}") == [fingerprint] * 2
    assert "\x1b[2J" not in report_text(report)


def test_text_stays_text_in_markdown():
    attack = "</details><img src=x> [a](b) @team\n```\n# heading"
    fingerprint = small(host=Host(os=attack), variables={"CUDA_X": attack})
    html = MarkdownIt().render(report_markdown(Report(fingerprint=fingerprint, log_excerpt=attack)))
    assert not any(markup in html for markup in ("<img", "<a ", "<h1"))
    assert html.count("<details>") == html.count("</details>") == 3


@pytest.mark.parametrize(("from_conda", "compressed"), [(0, False), (1000, True)])
def test_a_thousand_packages_fit_a_comment(from_conda, compressed):
    names = [f"some-package-name-{number * 7919:x}" for number in range(1000)]
    fingerprint = small(
        packages=[Package(name=name, version="12.34.5", installer="pip") for name in names],
        conda_packages=[
            CondaPackage(
                name=name, version="12.34.5", build=f"py311h{i:07x}_0", channel="conda-forge"
            )
            for i, name in enumerate(names[:from_conda])
        ],
    )
    text = report_markdown(Report(fingerprint=fingerprint))
    assert len(text) < COMMENT_LIMIT
    assert ("compressed to fit" in text) == compressed
    assert read_saved(text) == [fingerprint]


def test_install_times_and_a_long_conda_history_fit_a_comment():
    time = "2025-03-01T12:00:00Z"
    package = Package(name="numpy", version="2.0", installer="pip", installed=time)
    assert f'"numpy 2.0 pip {time}"' in report_markdown(
        Report(fingerprint=small(packages=[package]))
    )
    added = [CondaPackage(name=f"lib{n}", version="1.0", build="py311h0_0") for n in range(300)]
    history = [CondaChange(time=time, added=added, removed=added)] * 5
    fingerprint = small(packages=[package], conda_history=history)
    text = report_markdown(Report(fingerprint=fingerprint))
    assert len(text) < COMMENT_LIMIT
    assert read_saved(text) == [fingerprint]


def test_what_the_author_deletes_is_gone():
    packages = [Package(name=name, version="1") for name in ("a", "our-secret-model", "z")]
    text = report_markdown(Report(fingerprint=small(packages=packages)))
    edited = text.replace("our-secret-model==1\n", "").replace('"our-secret-model 1", ', "")
    assert "our-secret" not in edited
    assert read_saved(edited)[0].packages == [packages[0], packages[2]]


@pytest.mark.parametrize("quote", ["", "> "])
@pytest.mark.parametrize(
    "wrap",
    [
        textwrap.wrap,
        partial(textwrap.wrap, drop_whitespace=False),
        partial(textwrap.wrap, break_long_words=False, break_on_hyphens=False),
        lambda line, width: [line[at : at + width] for at in range(0, len(line), width)],
        lambda line, width: [line[at : at + width].rstrip() for at in range(0, len(line), width)],
    ],
)
def test_a_wrapped_report_reads_back(wrap, quote):
    (fingerprint,) = read_saved((SAVED / "schema-1.json").read_text())
    fingerprint.variables["PATH"] = ":".join(f"/opt/tool-{n}/bin" for n in range(30))
    fingerprint.imports = []  # a wrap may swallow a traceback's indentation
    text = report_markdown(Report(fingerprint=fingerprint))
    for width in (60, 72, 76, 80, 100, 120):
        rows = (row for line in text.splitlines() for row in wrap(line, width) or [""])
        assert read_saved("\r\n".join(quote + row for row in rows)) == read_saved(text), width


def test_500_packages_are_listed_in_full_with_room_to_spare():
    stamps = {"installer": "pip", "installed": "2025-03-01T12:00:00Z"}
    packages = [Package(name=f"some-package-{n}", version="12.34.5", **stamps) for n in range(500)]
    text = report_markdown(Report(fingerprint=small(packages=packages)), ["some-package-7", "gone"])
    assert len(text) < COMMENT_LIMIT * 0.7
    assert "\nsome-package-499==12.34.5\n" in text
    assert "- **some-package-7:** 12.34.5\n- **gone:** " in text


def test_idle_virtual_interfaces_are_left_out_unless_a_variable_selects_them():
    states = {"bond0": (True, True), "veth1": (True, False), "ifb0": (False, False)}
    interfaces = [
        Interface(name=name, up=up, has_address=has_address, virtual=True)
        for name, (up, has_address) in states.items()
    ]
    for selected, kept in {"bond": ["bond0"], "=ifb0": ["bond0", "ifb0"]}.items():
        variables = {"NCCL_SOCKET_IFNAME": selected}
        fingerprint = small(network=Network(interfaces=interfaces), variables=variables)
        (read,) = read_saved(report_markdown(Report(fingerprint=fingerprint)))
        assert [each.name for each in read.network.interfaces] == kept


@pytest.mark.parametrize(
    "text", ["", "torch==2.4.0", '{"schema": 1, "status": "found"}', '{"fingerprint": "ab:cd"']
)
def test_other_text_holds_no_report(text):
    assert read_saved(text) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"schema": 1', '"schema": 2', "has schema 2"),
        ('"3.11.7"', "311", r"damaged: .*python\.version"),
        ("[]},\n", "[", "cut short"),
        ("[]},\n", '{"zlib": ["AAAA"]}}, ', "damaged"),
    ],
)
def test_a_report_that_cannot_be_read_says_why(old, new, message):
    with pytest.raises(EnvdocError, match=message):
        read_saved(report_markdown(Report(fingerprint=small())).replace(old, new))


def test_saved_schema_1_reports_open_whole():
    """Never rewrite these files: they stand for reports that are already in issues."""
    document = json.loads((SAVED / "schema-1.json").read_text())
    jsonschema.validate(document, report_schema())
    for name in ("schema-1.json", "schema-1.md"):
        (fingerprint,) = read_saved((SAVED / name).read_text())
        assert msgspec.to_builtins(fingerprint) == document["fingerprint"]
    text = report_text(Report(fingerprint=fingerprint))
    assert "2 x NVIDIA H100 80GB HBM3 (80 GiB), driver 550.54.15, CUDA up to 12.4" in text


def test_the_published_schema_is_current():
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SCHEMA.write_text(json.dumps(report_schema(), indent=1) + "\n")
    assert json.loads(SCHEMA.read_text()) == report_schema(), "rerun with UPDATE_SNAPSHOTS=1"
