"""Tracebacks as rich, IPython, pytest and exception groups draw them, put in Python's own form."""

import re
from collections.abc import Iterator

from envdoc.failure.lines import CAUSE, CONTEXT, HEADER, Line

DRAWN = f"Drawn {HEADER}:"  # heads a traceback from rich or IPython

_MOST_ROWS = 30
_NEXT_IN_CHAIN = f"{re.escape(HEADER)}|{CAUSE}|{CONTEXT}"
_MID_SENTENCE = r"""['"`(]|[a-z]+[,.]?$"""
_TEST_HEADING = r"_+ .*[^_ ].* _+$"
_SHUFFLED = r"\[gw\d+\] |Using --random(?:ly-seed|-order)"  # pytest-xdist and the like
_RICH_FRAME = r"(\S.*?):(\d+) ?in ?([\w<>.]+)"
_IPYTHON_FRAME = (
    r"File (?P<path>[^\"].*?):(?P<line>\d+)(?:, in (?P<function>[\w<>.]+).*)?$"
    r"|(?P<cell>Cell In ?\[\d+\]), line \d+(?:, in (?P<cell_function>[\w<>.]+).*)?$"
    r"|(?P<old>\S+\.pyx?|<ipython-input\S+>|\[\S+\]\(\S+\)) in (?P<old_function>[\w<>.]+)"
)


def first_failed_test(lines: list[Line]) -> list[Line] | None:
    """The traceback of the first test that pytest or unittest reports, if either does."""
    for index, line in enumerate(lines):
        if line.text.startswith("=") and re.fullmatch(r"=+ (FAILURES|ERRORS) =+", line.text):
            if not any(each.text.startswith("_") for each in lines[index + 1 : index + 2]):
                continue  # `--tb=line` names the tests only in its summary
            start = _first_heading(lines, index + 1) + 1
            section = _until(lines[start:], rf"{_TEST_HEADING}|-+ Captured |=+ .* =+$")
            if any(HEADER in each.text and each.text[0] != "E" for each in section):
                return section
            if translated := list(_pytest(section)):
                return translated
        elif line.text == "=" * 70 and any(
            each.text.startswith(("FAIL: ", "ERROR: ")) for each in lines[index + 1 : index + 2]
        ):
            return _until(lines[index + 2 :], r"={70}$|Ran \d+ tests? in |Std(out|err):$")
        elif line.text.startswith(("FAILED ", "ERROR ")) and (
            match := re.fullmatch(r"\w+ (\S+\.py)(?:::(\w+))*(?:\[.*\])? - (.+)", line.text)
        ):
            texts = (_frame(match[1], "0", match[2]), _pytest_error(match[3]))
            return [line._replace(text=text) for text in texts]
    return None


def _first_heading(lines: list[Line], start: int) -> int:
    """Where tests run in no fixed order, the first by name, which is the same in every run."""
    if not any(re.match(_SHUFFLED, line.text) for line in lines):
        return start
    section = enumerate(_until(lines[start:], r"=+ .* =+$"), start)
    names = {i: line.text.strip("_ ") for i, line in section if re.match(_TEST_HEADING, line.text)}
    return min(names, key=names.__getitem__, default=start)


def standard_form(lines: list[Line]) -> Iterator[Line]:
    """One process's lines, with every traceback as the interpreter would print it.

    rich's `│ /a.py:3 in f │` and IPython's `File /a.py:3, in f(x)` both become
    `File "/a.py", line 3, in f`.
    """
    index = 0
    while index < len(lines):
        line = lines[index]
        if block := _ipython_without_header(lines, index):
            yield from _ipython([line, *block])
            index += len(block)
            continue
        if HEADER not in line.text:
            yield line
            index += 1
            continue
        block = [line]
        if "Exception Group" in line.text:
            block = _until(lines[index:], r"(?! *[|+])")
            yield from _first_of_group(block) if block else [line]
        elif "─" in line.text:
            block += _until(lines[index + 1 :], r"(?! *[│╰└])")
            yield from _rich(block)
            if rows := _wrapped_rows(lines, index + len(block), width=len(block[-1].text)):
                yield rows[0]._replace(text=_unwrapped(rows))
                block += rows
        elif match := re.search(rf"(\w+) +{re.escape(HEADER)}$", line.text):
            block += _until(lines[index + 1 :], rf"{match[1]}(:|$)|.*{re.escape(HEADER)}")
            yield from _ipython(block)
        else:
            yield line
        index += len(block) or 1


def _until(lines: list[Line], end: str) -> list[Line]:
    ends = re.compile(end).match
    return lines[: next((i for i, line in enumerate(lines) if ends(line.text)), None)]


def _frame(path: str, line: str, function: str | None) -> str:
    return f'  File "{path}", line {line}, in {function or "<module>"}'


def _first_of_group(block: list[Line]) -> Iterator[Line]:
    for line in block:
        if re.match(r" *\+-\+-+ 1 -", line.text):
            yield line._replace(text=f"Original {HEADER}:")
        elif re.match(r" *\+--", line.text):
            return
        else:
            yield line._replace(text=re.sub(r"^ *[|+] ?", "", line.text))


def _rich(block: list[Line]) -> Iterator[Line]:
    yield block[0]._replace(text=DRAWN)
    wrapped = ""  # a long path runs over several rows
    for line in block[1:]:
        row = line.text.strip(" │")
        if code := re.match(r"[❱>] *\d+ (.*)", row):
            yield line._replace(text="    " + code[1].strip(" │"))
        elif not row or re.match(r"\d+( (?!in )|$)|[╭╰]", row) or "│ │" in line.text[:4]:
            wrapped = ""
        elif match := re.fullmatch(_RICH_FRAME, wrapped := (wrapped + row)[-500:]):
            yield line._replace(text=_frame(*match.groups()))
            wrapped = ""


def _wrapped_rows(lines: list[Line], start: int, width: int) -> list[Line]:
    """The rows over which rich spread one line. It wraps only where the next word does not fit."""
    rows = lines[start : start + 1]
    for following in lines[start + 1 : start + _MOST_ROWS]:
        row, word = rows[-1], following.text.partition(" ")[0]
        # A paste may have lost the space that ends a wrapped row, but the sentence goes on.
        goes_on = row.ends_in_space or (row.text[-1:].isalpha() and re.match(_MID_SENTENCE, word))
        no_room = goes_on and len(row.text) + len(word) >= width
        if not (no_room or len(row.text) == width) or re.search(_NEXT_IN_CHAIN, following.text):
            break
        rows.append(following)
    return [] if any(HEADER in row.text for row in rows) else rows


def _unwrapped(rows: list[Line]) -> str:
    # A word longer than a row is cut, with no space.
    texts = (row.text + " " * (row.ends_in_space or " " in row.text) for row in rows)
    return "".join(texts).rstrip()


def _ipython_without_header(lines: list[Line], index: int) -> list[Line]:
    """People paste only the last frames of a notebook's traceback."""
    text = lines[index].text
    if not (text.startswith(("File ", "Cell In", "[/", "/")) and re.match(_IPYTHON_FRAME, text)):
        return []
    rest = lines[index : index + 10 * _MOST_ROWS]
    block = _until(rest, rf"[\w.]+Error: |.*{re.escape(HEADER)}")
    is_closed = len(block) < len(rest) and HEADER not in rest[len(block)].text
    return block if is_closed and any(re.match(r"-+> *\d", x.text) for x in block[:8]) else []


def _ipython(block: list[Line]) -> Iterator[Line]:
    yield block[0]._replace(text=DRAWN)
    frame = None
    for line in block[1:]:
        if match := re.match(_IPYTHON_FRAME, line.text):
            frame = match
        elif frame and (code := re.match(r"-*> *(\d+) (.*)", line.text)):
            path = frame["path"] or frame["cell"] or frame["old"]
            function = frame["function"] or frame["cell_function"] or frame["old_function"]
            yield line._replace(
                text=_frame(path, code[1], None if function == "<cell" else function)
            )
            yield line._replace(text="    " + code[2].strip())


def _pytest(section: list[Line]) -> Iterator[Line]:
    """The long style gives a frame's place after its source and the error; the short, before."""
    function, code = None, ""
    error: list[Line] = []
    for line in section:
        if line.text.startswith((CAUSE, CONTEXT)):
            yield from (*error, line)
            error = []
        elif line.text.startswith("E  "):
            text = line.text[1:].strip()
            if not error and text.startswith(("File ", "^")):
                continue
            error.append(line._replace(text=text if error else _pytest_error(text)))
        elif match := re.fullmatch(r"(\S.*?):(\d+):(?: in (\S+)| \w+)?", line.text):
            yield line._replace(text=_frame(match[1], match[2], match[3] or function))
            if code:
                yield line._replace(text=f"    {code}")
            function, code = None, ""
        elif match := re.match(r">? +(?:async )?def (\w+)", line.text):
            function = function or match[1]
        elif line.text.startswith(">"):
            code = line.text[1:].strip()
    if named := [i for i, line in enumerate(error) if re.match(r"[\w.]+(:|$)", line.text)]:
        yield from error[named[0] :]


def _pytest_error(text: str) -> str:
    return f"AssertionError: {text}" if text.startswith("assert ") else text
