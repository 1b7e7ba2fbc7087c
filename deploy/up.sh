#!/usr/bin/env bash
# Builds and starts the Compose stack. It is safe to run again.
set -euo pipefail
cd "$(dirname "$0")"
source ./secrets.sh

for name in CONSUL_ADMIN_TOKEN CONSUL_GATEWAY_TOKEN; do remember .env $name uuid; done
for name in ELASTIC_PASSWORD SEARXNG_SECRET GRAFANA_PASSWORD; do remember .env $name random; done
docker compose build --quiet gateway
remember .env ADMIN_KEY docker compose run --rm -T gateway keys create admin --can admin
remember .env METRICS_KEY docker compose run --rm -T gateway keys create prometheus
docker compose up --detach

cat <<TEXT
Gateway     http://127.0.0.1:8000/docs   ADMIN_KEY
Grafana     http://127.0.0.1:3000        admin, GRAFANA_PASSWORD
Consul      http://127.0.0.1:8500        CONSUL_ADMIN_TOKEN
Jaeger      http://127.0.0.1:16686
Prometheus  http://127.0.0.1:9090
The secrets are in $PWD/.env. The gateway is ready once it has downloaded its models.
TEXT
