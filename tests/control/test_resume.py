"""Resuming a paused run."""

from support import ads, finish, operate, until


def test_every_dagman_starts_again_without_a_cool_down(pool, scenario):
    scenario.add("outer", "wait")
    scenario.add("inner", "wait", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    scenario.submit()
    until(lambda: scenario.starts("outer") and scenario.starts("inner"))
    dagmans = f"{scenario.constraint()} && JobUniverse == 7"

    operate("pause", scenario.path)
    assert [ad["JobStatus"] for ad in ads(dagmans)] == [5, 5]
    operate("resume", scenario.path)
    assert [ad.get("JobCoolDownExpiration", 0) for ad in ads(dagmans)] == [0, 0]

    scenario.release("outer")
    scenario.release("inner")
    assert finish(scenario.path) == "SUCCEEDED"
    assert len(scenario.starts("outer")) == len(scenario.starts("inner")) == 1
