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
          - {apiVersion: v1, kind: Secret, metadata: {name: registry, namespace: infra}, type: Opaque, stringData: {password: rotated}}
        expect:
          children:
            - {kind: Secret, metadata: {name: registry, namespace: search}, stringData: {password: rotated, token: null}}
          deletions: []
      - name: the source gets another type
        objects:
          - {apiVersion: v1, kind: Secret, metadata: {name: registry, namespace: infra}, type: example.com/other, stringData: {password: new}}
        expect:
          deletions: [Secret search/registry]
          children:
            - {kind: Secret, metadata: {name: registry, namespace: search}, type: example.com/other, stringData: {password: new}}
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
