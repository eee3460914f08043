cases:
  - name: a team's namespace has a current copy until it loses its label
    objects:
      - objects/team.yaml
      - {apiVersion: v1, kind: Namespace, metadata: {name: no-team}}
    expect:
      whole: true
      children:
        - kind: Secret
          metadata: {name: registry, namespace: search}
          stringData: {token: not-a-real-token}
    steps:
      - name: the source changes
        objects:
          - {apiVersion: v1, kind: Secret, metadata: {name: registry, namespace: infra}, stringData: {password: rotated}}
        expect:
          children:
            - {kind: Secret, metadata: {name: registry, namespace: search}, stringData: {password: rotated, token: null}}
      - name: the label goes
        patch:
          - {kind: Namespace, metadata: {name: search, labels: {team: null}}}
        expect:
          children: []
          deletions: [Secret search/registry]

  - name: the copies stay while the source is missing
    objects: [objects/team.yaml]
    steps:
      - delete: [Secret infra/registry]
        expect:
          error: Secret infra/registry does not exist
          deletions: []
