"""The examples in the documentation run and print what they show, and its links lead somewhere.

A page's `python` and `pycon` blocks run in order, in one namespace and in an empty folder. A block with `>>>` prompts
has its output checked. A block with the comment `# needs a GPU` runs on one if there is one, else in the emulator.
A `console` block that starts with `$ gpusvm` runs among them, and has its standard output checked.
"""

import doctest
import io
import re
import runpy
import shlex
import sys
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from gpusvm.backends import devices
from gpusvm.backends.cuda.device import driver
from gpusvm.cli import main
from tests.emulator import emulate

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
NEEDS_GPU = "# needs a GPU"
COMMAND = "$ gpusvm "


def read(path):
    return path.read_text(encoding="utf-8")


def runnable_blocks(page):
    """(lines before the block, its code)."""
    text = read(page)
    fences = [
        fence
        for fence in FENCE.finditer(text)
        if fence[1] in ("python", "pycon", "py") or ">>> " in fence[2] or fence[2].startswith(COMMAND)
    ]
    return [(text.count("\n", 0, fence.start(2)), fence[2]) for fence in fences]


def check(example):
    report = []
    result = doctest.DocTestRunner(optionflags=FLAGS, verbose=False).run(example, out=report.append, clear_globs=False)
    if result.failed:
        pytest.fail("".join(report), pytrace=False)


def check_command(block):
    command, expected = block.replace("\\\n", "").removeprefix(COMMAND).split("\n", 1)
    with redirect_stdout(io.StringIO()) as output:
        assert main(shlex.split(command)) == 0, command
    if not doctest.OutputChecker().check_output(expected, output.getvalue(), FLAGS):
        pytest.fail(f"{command}\nExpected:\n{expected}Got:\n{output.getvalue()}", pytrace=False)


@contextmanager
def a_gpu():
    with nullcontext() if driver.gpu_present() else emulate(), mock.patch.multiple(devices, _gpus={}, _unusable=set()):
        yield


def run_page(page):
    names = {"__name__": "__main__"}
    for line, code in runnable_blocks(page):
        with a_gpu() if NEEDS_GPU in code else nullcontext():
            if code.startswith(COMMAND):
                check_command(code)
            elif ">>> " in code:
                example = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), line)
                check(example)
                names = example.globs
            else:
                exec(compile("\n" * line + code, str(page), "exec"), names)


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)", text):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            yield link


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch, fresh_devices):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if runnable_blocks(page)], ids=lambda page: page.name)
def test_page_examples(page):
    run_page(page)


@pytest.mark.parametrize(
    "path", [p for p in sorted(ROOT.glob("gpusvm/**/*.py")) if ">>> " in read(p)], ids=lambda p: p.stem
)
def test_docstring_examples(path):
    module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"))
    examples = [example for example in doctest.DocTestFinder().find(module, globs={}) if example.examples]
    assert examples
    for example in examples:
        check(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert not list(broken_links(page))


def test_the_source_files_that_the_pages_and_the_comments_name_exist():
    folders = "gpusvm", "kernels_cuda", "bench", "tests", "docs", "examples"
    sources = [
        path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".cu", ".cuh")
    ]
    texts = [*PAGES, *(path for path in sources if path.relative_to(ROOT).parts[0] in folders[:2])]
    named = {name for path in texts for name in re.findall(r"\w[\w/]*\.(?:py|cuh?)\b", read(path))}
    missing = {name for name in named if not any(path.as_posix().endswith(f"/{name}") for path in sources)}
    assert missing == {"grid.py", "script.py", "gpusvm.cu"}  # LIBSVM's, a user's, and the name that NVRTC is given


def test_faults_in_a_page_are_found():
    page = Path("page.md")
    page.write_text(
        "# A title\n[a](#a-title) [b](#other) [c](gone.md)\n```python\nx = 1\n```\n```pycon\n>>> x\n2\n```\n"
    )
    assert list(broken_links(page)) == ["#other", "gone.md"]
    with pytest.raises(pytest.fail.Exception, match=r"Expected:\s+2\s+Got:\s+1"):
        run_page(page)
    page.write_text("```console\n$ gpusvm train -q -v 2 sklearn:iris\nCross Validation Accuracy = 0%\n```\n")
    with pytest.raises(pytest.fail.Exception, match=r"Got:\s+Cross Validation Accuracy = 9"):
        run_page(page)


def test_api_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert read(generator["PAGE"]) == generator["render"](), "Run `python docs/make_api.py`."


@pytest.fixture
def spam_filter(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["spam_filter.py", *arguments])
        runpy.run_path(str(ROOT / "examples" / "spam_filter.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_spam_filter_sorts_its_own_messages(spam_filter):
    output = spam_filter()
    assert [line.split()[0] for line in output.splitlines()] == ["spam", "ham", "unsure"]
    assert output in read(ROOT / "docs" / "guide.md")


def test_spam_filter_reads_word_counts(spam_filter):
    label = np.repeat([1, -1], [20, 60])
    counts = np.random.default_rng(0).poisson(0.2, (80, 30))
    counts[label == 1, 0] += 9
    counts[label == -1, 1] += 9
    dump_svmlight_file(counts, label, "counts.txt", zero_based=False)
    assert "spam caught: 5 of 5\nham flagged: 0 of 15\n" in spam_filter("counts.txt")
