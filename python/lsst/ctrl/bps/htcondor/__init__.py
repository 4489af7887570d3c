"""An HTCondor plugin for the Batch Processing Service, ``lsst.ctrl.bps``."""
