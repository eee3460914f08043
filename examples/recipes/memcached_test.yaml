cases:
  - name: a Memcached gets its defaults, and is ready once its Deployment is
    objects: [objects/memcached.yaml]
    expect:
      children:
        - kind: Deployment
          metadata: {name: sessions}
          spec:
            replicas: 1
            template: {spec: {containers: [{image: "memcached:1.6", args: [--memory-limit=128], resources: {requests: {memory: 160Mi}}}]}}
        - {kind: Service, metadata: {name: sessions}}
      status:
        - kind: Memcached
          metadata: {name: sessions}
          status: {endpoint: "sessions.default.svc:11211", conditions: [{type: Ready, status: "False"}]}
    steps:
      - patch:
          - kind: Deployment
            metadata: {name: sessions}
            status:
              replicas: 1
              updatedReplicas: 1
              readyReplicas: 1
              availableReplicas: 1
              conditions: [{type: Available, status: "True"}, {type: Progressing, status: "True", reason: NewReplicaSetAvailable}]
        expect:
          status:
            - {kind: Memcached, metadata: {name: sessions}, status: {conditions: [{type: Ready, status: "True"}]}}
