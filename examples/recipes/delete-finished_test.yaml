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

  - name: a Job stays if it has its own TTL, was applied from Git, or is the system's
    time: 2031-01-01T00:00:00Z
    objects:
      - {apiVersion: batch/v1, kind: Job, metadata: {name: own-ttl}, spec: {ttlSecondsAfterFinished: 2592000}, status: *complete}
      - {apiVersion: batch/v1, kind: Job, metadata: {name: argo, annotations: {argocd.argoproj.io/tracking-id: a}}, status: *complete}
      - {apiVersion: batch/v1, kind: Job, metadata: {name: flux, labels: {kustomize.toolkit.fluxcd.io/name: a}}, status: *complete}
      - {apiVersion: batch/v1, kind: Job, metadata: {name: install, namespace: kube-system}, status: *complete}
    expect: {deletions: []}

  - name: a Job stays while one of its Pods is kept
    time: 2031-01-01T00:00:00Z
    objects:
      - {apiVersion: batch/v1, kind: Job, metadata: {name: report}, spec: {selector: {matchLabels: {job: report}}}, status: *complete}
      - {apiVersion: v1, kind: Pod, metadata: {name: report-1, labels: {job: report}, annotations: {watchwright.dev/keep: "true"}}}
    expect: {deletions: []}
    steps:
      - patch:
          - {kind: Pod, metadata: {name: report-1, annotations: null}}
        expect: {deletions: [Job report]}

  - name: a Pod's day begins when its last container ends, or else when it was made
    objects:
      - {apiVersion: v1, kind: Pod, metadata: {name: refused}, status: {phase: Failed, reason: OutOfcpu}}
      - apiVersion: v1
        kind: Pod
        metadata: {name: never-ready}
        status:
          phase: Succeeded
          conditions: [{type: Ready, status: "False", lastTransitionTime: "2029-01-01T00:00:00Z"}]
          containerStatuses: [{name: a, state: {terminated: {finishedAt: "2030-01-01T06:00:00Z"}}}]
    expect: {deletions: []}
    steps:
      - time: 2030-01-02T00:00:00Z
        expect: {deletions: [Pod refused]}
      - time: 2030-01-02T06:00:00Z
        expect: {deletions: [Pod never-ready]}
