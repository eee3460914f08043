cases:
  - name: the Service and the Ingress wait for a Pod
    objects: [objects/webapp.yaml]
    expect:
      children:
        - &deployment
          kind: Deployment
          metadata: {name: shop}
          spec:
            replicas: 2
            template: {spec: {containers: [{image: nginxinc/nginx-unprivileged, ports: [{containerPort: 8080}]}]}}
      status:
        - kind: WebApp
          metadata: {name: shop}
          status:
            availableReplicas: 0
            conditions: [{type: Available, status: "False"}, {type: Ready, status: "False", reason: ChildNotReady}]
    steps:
      - name: a Pod becomes available
        patch:
          - {kind: Deployment, metadata: {name: shop}, status: {availableReplicas: 1}}
        expect:
          children:
            - *deployment
            - {kind: Service, metadata: {name: shop}, spec: {selector: {webapp: shop}}}
            - {kind: Ingress, metadata: {name: shop}, spec: {rules: [{host: shop.example.com}]}}
          status:
            - kind: WebApp
              metadata: {name: shop}
              status:
                url: http://shop.example.com/
                conditions: [{type: Available, status: "True"}, {type: Ready, status: "True"}]
      - name: the host is removed
        patch:
          - {kind: WebApp, metadata: {name: shop}, spec: {host: null}}
        expect:
          deletions: [Ingress shop]
          status:
            - {kind: WebApp, metadata: {name: shop}, status: {url: null}}
      - delete: [WebApp shop]
        expect:
          deletions: [Deployment shop, Service shop]

  - name: the replicas stay when they are left to an autoscaler, and an empty host gets no Ingress
    objects: [objects/webapp.yaml]
    steps:
      - patch:
          - {kind: WebApp, metadata: {name: shop}, spec: {replicas: null, host: ""}}
          - {kind: Deployment, metadata: {name: shop}, status: {availableReplicas: 2}}
        expect:
          children: [*deployment, {kind: Service, metadata: {name: shop}}]
