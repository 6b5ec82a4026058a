# A stack that knows nothing of Squall. The lab can pull no image, so each container gets its program from /usr.
name: shop

x-debian: &debian
  image: lab/debian
  volumes: ["/usr:/usr:ro", "/etc/alternatives:/etc/alternatives:ro", ".:/stack:ro"]
  stop_signal: SIGKILL

services:
  nginx:
    <<: *debian
    command: /usr/sbin/nginx -e stderr -c /stack/nginx.conf
    ports: ["127.0.0.1:8000:80"]
    depends_on: [app]
  app:
    <<: *debian
    command: /usr/bin/python3 -B /stack/app.py
  redis:
    <<: *debian
    command: /usr/bin/redis-server --protected-mode no --save ''
  postgres:
    <<: *debian
    user: nobody
    command: /bin/sh /stack/postgres.sh
