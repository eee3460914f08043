apiVersion: example.com/v1
kind: Widget
metadata:
  name: sprocket
spec:
  teeth: 12
