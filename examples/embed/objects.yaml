apiVersion: v1
kind: ConfigMap
metadata:
  name: colours
  labels: {example.com/count-keys: "true"}
data: {sky: blue, grass: green, snow: white}
