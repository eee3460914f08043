cases:
  - name: a Deployment restarts when its ConfigMap changes, and not while that is missing
    objects:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {level: info}}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: shop, labels: {restart-on-change: "true"}}
        spec:
          template:
            spec:
              containers: [{name: web, image: nginx, envFrom: [{configMapRef: {name: settings}}]}]
    expect:
      # The first digest is only noted.
      patches:
        - {kind: Deployment, metadata: {name: shop}, spec: null}
    steps:
      - patch:
          - {kind: ConfigMap, metadata: {name: settings}, data: {level: debug}}
        expect:
          patches:
            - kind: Deployment
              metadata: {name: shop}
              spec:
                template:
                  metadata:
                    annotations: {restart-on-change/digest: 77330ad2-8f50680b9d3241e2542f97b53fafce8d2f28ecd5ff42854d20097349f93f8306}
      - delete: [ConfigMap settings]
        expect: {patches: []}
