"""A private HTCondor pool and a small real pipeline, for the demo and the tests."""
