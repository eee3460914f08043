apiVersion: example.watchwright.dev/v1
kind: Site
metadata:
  name: blog
  namespace: default
spec:
  pages:
    home: Welcome.
    about: A site that a Python script keeps in order.
