"""Every example of the manual runs."""

import re

import pytest

from tests.support.docs import blocks, claimed_by, marked_blocks, pages, run_page
from tests.support.programs import ROOT

each_page = pytest.mark.parametrize("page", pages())


@each_page
async def test_the_examples_run(page, tmp_path):
    await run_page(page, ROOT, tmp_path)


@pytest.mark.parametrize("marked", [marked for page in pages() for marked in marked_blocks(page)], ids=str)
def test_a_marked_block_is_run_by_the_file_that_its_mark_names(marked):
    file = marked.block.tested_in
    assert marked in claimed_by(file), f"No test in {file} has @runs(...) for\n{marked.block.code}"


@each_page
def test_every_mark_stands_on_a_block(page):
    assert (ROOT / page).read_text("utf-8").count("\n<!-- tested") == len(marked_blocks(page))


def test_the_page_shows_the_nginx_configuration_that_the_tests_run():
    (shown,) = [block.code for block in blocks("docs/deployment.md") if block.language == "nginx"]
    assert shown == (ROOT / "examples/deploy/nginx.conf").read_text("utf-8")


@each_page
def test_links_lead_somewhere(page):
    text = re.sub(r"^```.*?^```$", "", (ROOT / page).read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [target for target in targets if not (ROOT / page).parent.joinpath(target).exists()] == []
