# To change the number of shards, change replicas, WATCHWRIGHT_SHARD and role.yaml together.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: watchwright
spec:
  replicas: 4
  serviceName: watchwright-metrics
  podManagementPolicy: Parallel
  template:
    spec:
      containers:
        - name: watchwright
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: WATCHWRIGHT_SHARD
              value: $(POD_INDEX)/4
