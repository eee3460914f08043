cases:
  - name: a Certificate has series from its first status until it is deleted
    objects:
      - {apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: shop}, spec: {issuerRef: {name: acme}}}
    expect: {gauges: []}
    steps:
      - patch:
          - kind: Certificate
            metadata: {name: shop}
            status:
              notAfter: "2030-03-01T00:00:00Z"
              conditions: [{type: Ready, status: "False", reason: Pending}]
        expect:
          gauges:
            - {name: certificate_status_condition, labels: {name: shop, type: Ready, reason: Pending}, value: 0}
            - {name: certificate_conditions, labels: {type: Ready, status: "False"}, value: 1}
            - {name: certificate_expiry_timestamp_seconds, labels: {issuer: acme}, value: 1898553600}
      - delete: [Certificate shop]
        expect: {gauges: []}
