from tests.soak.run import PEOPLE, QUITTERS, soak


async def test_a_short_soak_has_no_wrong_or_crossed_message_lost_task_or_growth():
    report = await soak(seconds=20, seed=1)
    assert report["faults"] == []
    expected = {"questions", "log lines", "progress updates", "answers of own", "answers of child", "slow readers"}
    expected |= {"questions put to nobody", "tasks of ann", *(f"gateway abandoned of {who}" for who in QUITTERS)}
    expected |= {f"{what} of {who}" for what in ("calls", "abandoned", "listens", "gateway calls") for who in PEOPLE}
    assert report["counts"]["restarts"] == 5 and expected <= report["counts"].keys()
