cases:
  - name: a namespace that loses its label keeps only the NetworkPolicy, and takes it up again
    objects:
      - {apiVersion: v1, kind: Namespace, metadata: {name: search, labels: {team: finders}}}
    expect: &all
      children:
        - {kind: LimitRange, metadata: {name: team, namespace: search}}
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
          deletions: [LimitRange search/team, ResourceQuota search/team, RoleBinding search/team]
      - patch:
          - {kind: Namespace, metadata: {name: search, labels: {team: finders}}}
        expect: *all

  - name: a system namespace and an empty label get nothing
    objects:
      - {apiVersion: v1, kind: Namespace, metadata: {name: kube-system, labels: {team: platform}}}
      - {apiVersion: v1, kind: Namespace, metadata: {name: nobodys, labels: {team: ""}}}
    expect: {children: []}
