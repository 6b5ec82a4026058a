# A shop that counts its visits in Redis. The scenarios beside this file break it in four ways.
#
#   docker compose up --detach
#   squall run pause.chaos.yaml --allow-container 'shop-*'
name: shop

services:
  app:
    image: busybox:1.37
    command: httpd -f -p 8080 -h /www
    stop_signal: SIGKILL
    cpus: 0.5
    volumes: ["./app:/www:ro"]
    ports: ["127.0.0.1:18090:8080"]
    depends_on: [db]

  db:
    image: redis:7-alpine
