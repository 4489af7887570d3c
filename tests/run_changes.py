"""What the tests of ``retry`` and ``skip`` share."""

from support import ads, service, until


def reach(scenario, **expected):
    """Wait until some jobs are in these states."""
    until(lambda: expected.items() <= scenario.states().items())


def starts(scenario):
    return {name: len(scenario.starts(name)) for name in scenario.states()}


def ordering(scenario, labels, blocking):
    order = {"labels": labels, "dimensions": "visit", "blocking": blocking}
    scenario.workflow.add_special_job_ordering({"order": order})


def groups_in_queue(scenario):
    return ads(f"{scenario.constraint()} && JobUniverse == 7 && DAGManJobId isnt undefined")


def warnings(scenario):
    (run,), message = service.report(str(scenario.path))
    return message + str(run.specific_info or "")
