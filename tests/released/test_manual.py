"""Every program in the manual of each release runs unchanged on today's code."""

import re

import pytest

from tests.support.docs import RELEASED, Reader, blocks, claimed_by, inputs, marked_blocks, pages, run_page
from tests.support.processes import run
from tests.support.programs import ROOT


def unmarked_inputs(page, manual):
    return inputs([block for block in blocks(page, manual) if not block.tested_in], manual)


# tests/test_docs.py runs a page that is today as it was then.
CHANGED_PAGES = [
    pytest.param(manual, page, id=f"{manual.parent.name}:{page}")
    for manual in RELEASED
    for page in pages(manual)
    if unmarked_inputs(page, manual) != unmarked_inputs(page, ROOT)
]
EXAMPLES = [
    pytest.param(manual, file, id=f"{manual.parent.name}:{file.name}")
    for manual in RELEASED
    for file in sorted(manual.glob("examples/*.py"))
]


@pytest.mark.parametrize(("manual", "page"), CHANGED_PAGES)
async def test_a_page_that_has_changed_still_runs_as_it_was(manual, page, tmp_path):
    await run_page(page, manual, tmp_path)


@pytest.mark.parametrize(("manual", "file"), EXAMPLES)
async def test_an_example_runs_as_its_docstring_says(manual, file, tmp_path):
    command = re.search(r"Try it: (.+)", file.read_text("utf-8"))[1]
    command = command.replace("briskmcp dev", "briskmcp list")  # `dev` would not end
    done = await run("sh", "-c", command, cwd=tmp_path, env=Reader(tmp_path, manual).env)
    assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr


@pytest.mark.parametrize("manual", RELEASED, ids=lambda manual: manual.parent.name)
def test_every_marked_block_is_run_by_one_of_todays_tests(manual):
    files = {marked.block.tested_in for page in pages() for marked in marked_blocks(page)}
    claimed = [marked for file in files for marked in claimed_by(file)]
    released = [marked for page in pages(manual) for marked in marked_blocks(page, manual)]
    assert [marked.block.code for marked in released if not any(map(marked.is_same_as, claimed))] == []
