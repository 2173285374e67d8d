"""Skills that a server cannot serve, and answers that a client does not believe."""

import pytest

from briskmcp import Client, MCPError, MCPServer, Skills, SkillsClient
from briskmcp.extensions.skills import SkillVerificationError
from tests.extensions.test_skills import TEXT, URI, connect, folder, skill_text, write  # noqa: F401

# ruff: noqa: F811


def changing(method, change):
    async def middleware(request, exchange, call_next):
        result = await call_next(request, exchange)
        return change(result) if request.method == method else result

    return [middleware]


async def test_the_entry_of_another_skill_is_not_taken_for_the_one_that_was_asked_for(folder):
    async def swap(request, exchange, call_next):
        if request.method == "skills/get":
            request = request.replace(params={"uri": "skill://other/SKILL.md"})
        return await call_next(request, exchange)

    async with connect(write(folder, {"other/SKILL.md": skill_text("other")}), middleware=[swap]) as client:
        with pytest.raises(SkillVerificationError, match="entry of .*skill://other"):
            await client.extension(SkillsClient).load(URI)


@pytest.mark.parametrize(
    ("texts", "cause"), [([], "one file"), ([TEXT, TEXT], "one file"), (["No frontmatter"], "frontmatter")]
)
async def test_a_dynamic_skills_file_must_be_one_file_with_its_frontmatter(folder, texts, cause):
    dynamic = changing("skills/get", lambda result: {**result, "skill": {**result["skill"], "resources": "dynamic"}})
    contents = [{"uri": URI, "text": text} for text in texts]
    tampered = changing("resources/read", lambda result: {**result, "contents": contents})
    async with connect(folder, middleware=dynamic + tampered) as client:
        with pytest.raises(SkillVerificationError, match=cause):
            await client.extension(SkillsClient).load(URI)


@pytest.mark.parametrize("claimed", [["a", "b", "c"], ["a", True], ["b", 1]])
async def test_a_list_in_the_frontmatter_must_be_the_entrys_item_for_item(folder, claimed):
    def claim(result):
        frontmatter = {**result["skill"]["frontmatter"], "tags": claimed}
        return {**result, "skill": {**result["skill"], "frontmatter": frontmatter}}

    write(folder, {"notes/SKILL.md": TEXT.replace("name:", "tags: [a, 1]\nname:")})
    async with connect(folder) as honest, connect(folder, middleware=changing("skills/get", claim)) as lying:
        assert "# Notes" in await honest.extension(SkillsClient).load(URI)
        with pytest.raises(SkillVerificationError, match="frontmatter differs"):
            await lying.extension(SkillsClient).load(URI)


async def test_a_link_to_a_folder_and_an_unprintable_name_are_left_out_with_the_reason(folder, caplog):
    (folder / "notes/again").symlink_to(folder / "notes/forms")
    write(folder, {"notes/two\nlines.md": "text"})
    async with connect(folder) as client:
        (skill,) = await client.extension(SkillsClient).list_skills()
    assert len(skill.resources) == 3
    assert "links to folders are not followed" in caplog.text and "not printable" in caplog.text


async def test_a_listed_file_that_has_outgrown_the_limit_is_not_read(folder):
    async with connect(folder) as client:
        await client.extension(SkillsClient).list_skills()
        with open(folder / "notes/logo.png", "wb") as file:
            file.truncate(17 * 2**20)
        with pytest.raises(MCPError) as refused:
            await client.read_resource("skill://notes/logo.png")
    assert refused.value.code == -32602


async def test_a_folder_that_is_added_while_the_server_runs_is_served(folder, tmp_path):
    skills = Skills(folder)
    async with Client(MCPServer(extensions=[skills]), extensions=[SkillsClient()]) as client:
        skills.add_folder(write(tmp_path / "more", {"sync/SKILL.md": skill_text("sync")}))
        assert [skill.name for skill in await client.extension(SkillsClient).list_skills()] == ["notes", "sync"]
