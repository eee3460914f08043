cases:
  - name: an object goes when its TTL has passed, which may be extended
    objects:
      - {apiVersion: v1, kind: Namespace, metadata: {name: preview, annotations: {janitor/ttl: 1w}}}
      - {apiVersion: apps/v1, kind: Deployment, metadata: {name: demo, annotations: {janitor/ttl: 2d}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: extended, annotations: {janitor/ttl: 2d}}}
    steps:
      - time: 2030-01-02T23:59:59Z
        patch:
          - {kind: ConfigMap, metadata: {name: extended, annotations: {janitor/ttl: 30d}}}
        expect: {deletions: []}
      - time: 2030-01-03T00:00:00Z
        expect: {deletions: [Deployment demo]}
      - time: 2030-01-08T00:00:00Z
        expect: {deletions: [Namespace preview]}

  - name: what kube-janitor leaves stays
    objects:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: forever, annotations: {janitor/ttl: forever}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: zero, annotations: {janitor/ttl: 0s}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: empty, annotations: {janitor/ttl: ""}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: two-units, annotations: {janitor/ttl: 1h30m}}}
      - {apiVersion: v1, kind: Namespace, metadata: {name: kube-system, annotations: {janitor/ttl: 1s}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: dns, namespace: kube-system, annotations: {janitor/ttl: 1s}}}
    steps:
      - time: 2031-01-01T00:00:00Z
        expect: {deletions: []}

  - name: any kind of a watched group goes, but not a workload's revision
    objects:
      - {apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly, annotations: {janitor/ttl: 1h}}}
      - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: alone, annotations: {janitor/ttl: 1h}}}
      - apiVersion: apps/v1
        kind: ReplicaSet
        metadata:
          name: demo-1
          annotations: {janitor/ttl: 1h}
          ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: demo, uid: a1, controller: true}]
      - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: orphaned, annotations: {janitor/ttl: 1h, deployment.kubernetes.io/revision: "1"}}}
      - {apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: orphaned, annotations: {janitor/ttl: 1h}}}
      - {apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: unwatched, annotations: {janitor/ttl: 1h}}}
    steps:
      - time: 2031-01-01T00:00:00Z
        expect: {deletions: [CronJob nightly, ReplicaSet alone]}
