# A stand-in for cert-manager's CRD, with the fields that export-conditions.yaml reads. Do not apply it where cert-manager runs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: certificates.cert-manager.io}
spec:
  group: cert-manager.io
  scope: Namespaced
  names: {kind: Certificate, plural: certificates}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                secretName: {type: string}
                issuerRef: {type: object, properties: {name: {type: string}}}
            status:
              type: object
              properties:
                notAfter: {type: string, format: date-time}
                conditions:
                  type: array
                  items: {type: object, properties: {type: {type: string}, status: {type: string}, reason: {type: string}}}
