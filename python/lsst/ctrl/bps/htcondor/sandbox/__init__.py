"""A private HTCondor pool and a small real pipeline, for the demo and the tests.

``demo.py`` puts the parts together, and is the place to start reading.

The pool
    ``pool.py`` starts and stops it, with the settings in ``etc/pool.conf``. ``daemons.py`` finds
    HTCondor's programs, and has ``debian_packages.py`` fetch them if need be. ``process_keeper.py``
    sees to it that no daemon outlives the pool. ``ordinary_user.py`` lets root use the pool.
The pipeline
    ``pipeline.py`` writes a Butler repository and the files for ``bps submit``. Its jobs run the
    tasks in ``pipeline_tasks.py``.
"""
