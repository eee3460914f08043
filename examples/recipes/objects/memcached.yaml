apiVersion: example.watchwright.dev/v1
kind: Memcached
metadata:
  name: sessions
spec:
  megabytes: 128
