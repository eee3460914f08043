cases:
  - name: a rolling update waits for each child
    objects: [{apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {pods: [a, b], host: old}}]
    steps:
      - patch: [{kind: Thing, metadata: {name: t}, spec: {host: new}}]
        expect:
          deletions: [Pod a]
          children:
            - {kind: Pod, metadata: {name: a}, spec: {hostname: new}}
            - {kind: Pod, metadata: {name: b}, spec: {hostname: old}}
      - patch: [{kind: Pod, metadata: {name: a}, status: {phase: Running}}]
        expect: {deletions: [Pod b]}

  - name: a child that cannot be worked out is not pruned
    objects: [{apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {pods: [a, b], host: old}}]
    steps:
      - objects: [{apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {pods: [a]}}]
        expect: {error: "no such key: host", deletions: []}
      - patch: [{kind: Thing, metadata: {name: t}, spec: {host: old}}]
        expect: {deletions: [Pod b]}

  - name: a claim goes only with its parent, as does a child in another namespace
    objects: [{apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {claim: data, far: away}}]
    steps:
      - patch: [{kind: Thing, metadata: {name: t}, spec: {claim: null}}]
        expect: {deletions: []}
      - delete: [Thing.example.com default/t]
        expect: {deletions: [PersistentVolumeClaim data, ConfigMap other/away]}

  - name: a child that is kept by hand outlives its parent
    objects: [{apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {claim: data}}]
    steps:
      - patch: [{kind: PersistentVolumeClaim, metadata: {name: data, annotations: {watchwright.dev/keep: "true"}}}]
      - delete: [Thing t]
        expect: {deletions: [], children: []}

  - name: another's object is left alone
    objects:
      - {apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {far: away}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: away, namespace: other}}
    expect: {error: was not made for this parent, children: []}
    steps:
      - delete: [Thing t]
        expect: {deletions: []}

  - name: a deleted child comes back unless its parent is paused
    objects: [{apiVersion: example.com/v1, kind: Thing, metadata: {name: t}, spec: {far: away}}]
    steps:
      - delete: [ConfigMap other/away]
        expect: {children: [{kind: ConfigMap, metadata: {name: away, namespace: other}}]}
      - patch: [{kind: Thing, metadata: {name: t, annotations: {watchwright.dev/paused: "true"}}}]
        delete: [ConfigMap other/away]
        expect: {children: []}

  - name: a patch that never settles is stopped after six writes
    objects: [{apiVersion: example.com/v1, kind: Counter, metadata: {name: c}, count: 0}]
    expect:
      whole: true
      error: depends on a field that it sets
      patches: [{kind: Counter, metadata: {name: c}, count: 6}]
