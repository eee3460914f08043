apiVersion: example.watchwright.dev/v1
kind: WebApp
metadata:
  name: shop
spec:
  image: nginxinc/nginx-unprivileged
  replicas: 2
  host: shop.example.com
