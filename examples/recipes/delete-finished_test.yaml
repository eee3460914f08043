cases:
  - name: a Job is deleted a day after it has finished
    time: 2030-01-02T11:59:59Z
    objects:
      - apiVersion: batch/v1
        kind: Job
        metadata: {name: report}
        status: &complete
          conditions: [{type: Complete, status: "True", lastTransitionTime: "2030-01-01T12:00:00Z"}]
    expect: {deletions: []}
    steps:
      - time: 2030-01-02T12:00:00Z
        expect: {deletions: [Job report]}

  - name: what runs, is kept or has a controller stays
    time: 2031-01-01T00:00:00Z
    objects:
      - {apiVersion: batch/v1, kind: Job, metadata: {name: running}, status: {active: 1}}
      - {apiVersion: batch/v1, kind: Job, metadata: {name: kept, annotations: {watchwright.dev/keep: "true"}}, status: *complete}
      - apiVersion: batch/v1
        kind: Job
        metadata:
          name: nightly-1
          ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, uid: a1, controller: true}]
        status: *complete
      - apiVersion: v1
        kind: Pod
        metadata: {name: failed}
        status: {phase: Failed, conditions: [{type: Ready, status: "False", lastTransitionTime: "2030-01-01T12:00:00Z"}]}
    expect: {deletions: [Pod failed]}
