cases:
  - name: a namespace that loses its label keeps only the NetworkPolicy, and takes it up again
    objects:
      - {apiVersion: v1, kind: Namespace, metadata: {name: search, labels: {team: finders}}}
    expect: &all
      children:
        - {kind: ResourceQuota, metadata: {name: team, namespace: search}, spec: {hard: {pods: "50"}}}
        - {kind: RoleBinding, metadata: {name: team, namespace: search}, subjects: [{kind: Group, name: finders}]}
        - kind: NetworkPolicy
          metadata: {name: team, namespace: search}
          spec: {ingress: [{from: [{namespaceSelector: {matchLabels: {team: finders}}}]}]}
    steps:
      - patch:
          - {kind: Namespace, metadata: {name: search, labels: {team: null}}}
        expect:
          children: []
          deletions: [ResourceQuota search/team, RoleBinding search/team]
      - patch:
          - {kind: Namespace, metadata: {name: search, labels: {team: finders}}}
        expect: *all
