cases:
  - name: a Deployment restarts once for each change to the data that it uses
    objects:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {level: info, other: a}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: shop, labels: {restart-on-change: "true"}}
        spec:
          template:
            spec: &pod
              containers: [{name: web, image: nginx, env: [{name: LEVEL, valueFrom: {configMapKeyRef: {name: settings, key: level}}}]}]
    expect: {patches: []}
    steps:
      - name: a key that it does not use
        patch: [{kind: ConfigMap, metadata: {name: settings}, data: {other: b}}]
        expect: {patches: []}
      - name: the key that it uses
        patch: [{kind: ConfigMap, metadata: {name: settings}, data: {level: debug}}]
        expect: &restarted
          patches:
            - kind: Deployment
              metadata: {name: shop}
              spec: {template: {metadata: {annotations: {watchwright.dev/restarted-at: "2030-01-01T00:00:00Z"}}}}
      - name: a replace undoes the rollout
        patch: [{kind: Deployment, metadata: {name: shop}, spec: {template: {metadata: null}}}]
        expect: *restarted
      - name: new Pods could not start without the key
        patch: [{kind: ConfigMap, metadata: {name: settings}, data: {level: null, verbosity: debug}}]
        expect: {patches: []}
      - name: the key is back as it was
        patch: [{kind: ConfigMap, metadata: {name: settings}, data: {level: debug}}]
        expect: {patches: []}
      - name: a new image brings the new data with it
        patch:
          - {kind: ConfigMap, metadata: {name: settings}, data: {level: warn}}
          - kind: Deployment
            metadata: {name: shop}
            spec: {template: {spec: {containers: [{name: web, image: httpd, env: [{name: LEVEL, valueFrom: {configMapKeyRef: {name: settings, key: level}}}]}]}}}
        expect: {patches: []}

  - name: Reloader's annotations choose the workloads
    objects:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {level: info}}
      - {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: auto, annotations: {reloader.stakater.com/auto: "true"}}, spec: {template: {spec: *pod}}}
      - {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: pattern, annotations: {configmap.reloader.stakater.com/reload: "set.*"}}}
      - {apiVersion: apps/v1, kind: Deployment, metadata: {name: search, annotations: {reloader.stakater.com/search: "true"}}, spec: {template: {spec: *pod}}}
      - {apiVersion: apps/v1, kind: Deployment, metadata: {name: plain}, spec: {template: {spec: *pod}}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: paused, annotations: {reloader.stakater.com/auto: "true", deployment.reloader.stakater.com/pause-period: 5m}}
        spec: {template: {spec: *pod}}
    expect: {patches: []}
    steps:
      - patch: [{kind: ConfigMap, metadata: {name: settings}, data: {level: debug}}]
        expect:
          patches: [{kind: StatefulSet, metadata: {name: auto}}, {kind: DaemonSet, metadata: {name: pattern}}]
      - time: "2030-01-01T00:05:00Z"
        expect:
          patches: [{kind: Deployment, metadata: {name: paused}}]
      - patch: [{kind: ConfigMap, metadata: {name: settings, annotations: {reloader.stakater.com/ignore: "true"}}, data: {level: warn}}]
        expect: {patches: []}
