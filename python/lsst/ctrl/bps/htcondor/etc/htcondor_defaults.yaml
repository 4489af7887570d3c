# This plugin's defaults. doc/settings.rst explains each one.

# Retries and memory (MiB).
memoryLimit: 491520
executeMachinesPattern: ".*worker.*"
releaseExpr: ""
enforceWalltime: false
learnMemory: false
learnMemoryInterval: 60
learnMemoryFrom: []
notifyCommand: ""
notifyStalledAfter: 3600

# Getting over trouble (seconds).
autoRecover: false
retryRules: []
retryWait: 120
retryPatience: 43200
stallTimeout: 7200

# An empty nodeset lets a job run on any machine.
nodeset: ""

# The files of a run. Each try keeps its own output, and the final job has its own setting for that.
overwriteJobFiles: false
finalJob:
  overwriteJobFiles: false

environmentFile: true
monitorJobs: true
perJobSubmitFiles: false
saveHTCdot: false

# DAGMan's own settings. The first lets the submitting shell's variables through to the jobs.
wmsConfig:
  DAGMAN_MANAGER_JOB_APPEND_GETENV: "TRUE"
  DAGMAN_GENERATE_SUBDAG_SUBMITS: true

# The site at which the control jobs of a batch submission run.
site:
  BPS_SUBMIT:
    nodeset: BPS_SUBMIT
    bpsUseShared: true
    bpsUseRunTempSpace: false
    softwarePath: /sdf/group/rubin/sw/w_latest

# Shell mode, which "bpsMakeCommand: false" selects. Each snippet is empty or ends in ";".
bpsMakeCommand: true
payloadCommand: >-
  echo "$(date -u +%FT%TZ) setting up";
  {setupEnv}
  {gwjobExports}
  {postEnvSetup}
  logDir={jobLogDir};
  echo "$(date -u +%FT%TZ) running the payload";
  {gwjobCommand};
  bpsExitCode=$?;
  echo "$(date -u +%FT%TZ) cleaning up";
  {jobCleanup}
  echo "$(date -u +%FT%TZ) done, with exit code $bpsExitCode";
  exit $bpsExitCode
setupEnv: >-
  unset PYTHONPATH;
  source "{softwarePath}/loadLSST.bash";
  setup lsst_distrib;
  {customEnvSetup}
softwarePath: "/cvmfs/sw.lsst.eu/almalinux-x86_64/lsst_distrib/{lsstVersion}"
customEnvSetup: ""
postEnvSetup: ""
jobCleanup: ""
jobInitDir: "${_CONDOR_JOB_IWD}"
jobLogDir: "{jobInitDir}"

provisionResources: false
provisioning:
  provisioningAccountingUser: "rubin:developers"
  provisioningNodeCount: 10
  provisioningMaxIdleTime: 900
  provisioningQueue: milano
  provisioningExtraOptions: ""
  provisioningPlatform: s3df
  provisioningCheckInterval: 600
  provisioningMaxConsecutiveFailures: 10
  provisioningShutdownAllowanceSeconds: 20
  provisioningScriptConfigPath: "${HOME}/.lsst/condor-info.py"
  provisioningScriptConfig: |
    config.platform["{provisioningPlatform}"].user.name = "${USER}"
    config.platform["{provisioningPlatform}"].user.home = "${HOME}"
  provisioningScript: |
    #!/bin/bash
    # Keep glideins coming for as long as the run lives.

    # Newer HTCondor replaces HOME with the account's own. allocateNodes.py reads ~/.lsst, so it
    # needs the HOME that the run was submitted with.
    export HOME={provisioningHome}

    allocate() (
        exec "${CTRL_EXECUTE_DIR}/bin/allocateNodes.py" --account {provisioningAccountingUser} --auto \
            --node-count {provisioningNodeCount} --maximum-wall-clock {provisioningMaxWallTime} \
            --glidein-shutdown {provisioningMaxIdleTime} --queue {provisioningQueue} \
            --nodeset {nodeset} {provisioningExtraOptions} {provisioningPlatform}
    )

    # "bps cancel" stops this job just before the final one is submitted, and so does condor_rm
    # before HTCondor 24.7.3. That job needs a slot too, so wait a little and allocate once more.
    # If it has run already, no job is idle and --auto asks for nothing.
    trap 'kill $! 2> /dev/null; sleep {provisioningShutdownAllowanceSeconds}; allocate; exit 0' TERM

    failures=0
    while true; do
        allocate &
        if wait $!; then
            failures=0
        elif (( ++failures >= {provisioningMaxConsecutiveFailures} )); then
            echo "Giving up: allocateNodes.py failed $failures times in a row." >&2
            exit 1
        fi
        sleep {provisioningCheckInterval} &
        wait $!
    done
