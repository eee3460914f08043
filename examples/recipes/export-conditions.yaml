# Export a custom resource's conditions as gauges. This takes the place of kube-state-metrics' custom resource state.
#
# The kind here is cert-manager's Certificate. The first two gauges fit any kind that has status.conditions.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: certificates
    apiVersion: cert-manager.io/v1
    kind: Certificate
    fields: [status.conditions, status.notAfter, spec.issuerRef]
    optional: true
    handlers: [certificate-gauges]
handlers:
  - name: certificate-gauges
    type: metrics
    config:
      gauges:
        - name: certificate_status_condition
          help: 1 if the condition is True, and 0 if it is False or Unknown.
          # With the question marks, an object that has no status yet has no series, and that is not a failure.
          forEach: object.?status.?conditions
          labels: {type: item.type, reason: "item.?reason"}
          value: item.status == "True"
        - name: certificate_conditions
          help: The number of Certificates with each condition and status.
          forEach: object.?status.?conditions
          labels: {type: item.type, status: item.status}
          sum: true
        - name: certificate_expiry_timestamp_seconds
          help: When the certificate expires.
          labels: {issuer: object.spec.issuerRef.name}
          value: object.?status.?notAfter
