apiVersion: v1
kind: ServiceAccount
metadata:
  name: reporter
  annotations: {example.com/password: "true"}
---
apiVersion: v1
kind: Secret
metadata:
  name: unrelated
stringData: {note: not the operator's}
