apiVersion: squall/v1
metadata: {name: visits-survive-slow-redis}
baseline: 300ms
recover: 500ms
proxies:
  - {name: redis, protocol: tcp, listen: "127.0.0.1:18083", upstream: "127.0.0.1:18082"}
services:
  - {name: redis, command: "redis-server --bind 127.0.0.1 --port 18082 --save ''", ready: "127.0.0.1:18082"}
  - {name: app, command: "python3 app.py 127.0.0.1:18081 127.0.0.1:18083", ready: "127.0.0.1:18081"}
  - name: nginx
    command: mkdir -p nginx-data && PATH=$PATH:/usr/sbin nginx -e stderr -p . -c nginx.conf
    ready: http://127.0.0.1:18080/
faults:
  - {name: slow, kind: tcp.latency, duration: 600ms, params: {proxy: redis, delay: 100ms}}
probes:
  - {name: home, url: "http://127.0.0.1:18080/", interval: 50ms}
hypotheses:
  - error_rate < 5%
