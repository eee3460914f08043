apiVersion: batch/v1
kind: Job
metadata:
  name: render
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: render
          image: busybox:1.37
          command: [sleep, "300"]
          resources:
            requests: {cpu: "1"}
