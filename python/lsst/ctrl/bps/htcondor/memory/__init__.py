"""When a job is tried again, and with how much memory.

``ladder.py`` is the memory ladder in plain Python. Start there.

The jobs must not depend on a process of ours, so the schedd has to apply the
same rules. These modules write them as ClassAd expressions for a submit file:

- ``ladder_expressions.py`` computes the memory request;
- ``hold_expressions.py`` tells holds apart, and counts failed tries;
- ``recovery_expressions.py`` has a job wait out a passing fault, or wait for a review of its failure;
- ``retry_policy.py`` decides whether a job is retried, and puts it all together.

The tests in ``tests/memory`` hold the Python and the expressions equal.

A job may begin with a request that ``learning/`` has found. ``learned_request.py`` and
``learned_expressions.py`` are the ladder of such a job, and ``learning_plan.py`` says which labels learn.
"""
