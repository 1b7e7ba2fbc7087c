#!/usr/bin/env bash
# Runs Consul, OpenSearch, searx, Prometheus and the gateway on 127.0.0.1, without Docker, until
# Ctrl-C. Data, logs and secrets stay in FOLDER, so a second run carries on from the first.
#
#   deploy/local.sh FOLDER [PORT]    The gateway takes PORT (8000), and the rest the next seven.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
source "$here/secrets.sh"

fail() { echo "error: $*" >&2; exit 1; }
[[ $# -ge 1 && ${2:-8000} =~ ^[1-9][0-9]*$ ]] || fail "usage: $0 FOLDER [PORT]"
for program in cragway consul opensearch prometheus searx-run curl python; do
  command -v $program >/dev/null || fail "$program is not on PATH; see docs/deployment.md"
done
mkdir -p "$1"
run=$(cd "$1" && pwd) port=${2:-8000}
consul=$((port + 1)) search=$((port + 4)) searx=$((port + 6)) prometheus=$((port + 7))
for taken in $(seq "$port" "$prometheus"); do
  python -c "import socket; socket.create_server(('127.0.0.1', $taken))" 2>/dev/null ||
    fail "port $taken is in use; give another PORT"
done
mkdir -p -m 700 "$run/private" "$run/logs" # searx logs its queries.
secrets=$run/private/secrets

declare -A pids
stop() { kill "${pids[@]}" 2>/dev/null || true; wait; }
trap stop EXIT
trap 'exit 0' INT TERM
start() { # NAME COMMAND...
  "${@:2}" >>"$run/logs/$1.log" 2>&1 &
  pids[$1]=$!
}
await() { # NAME URL
  until curl --silent --fail --noproxy '*' --max-time 5 --output /dev/null "$2"; do
    kill -0 "${pids[$1]}" 2>/dev/null || fail "$1 stopped; see $run/logs/$1.log"
    sleep 0.5
  done
}

# OpenSearch writes inside its own installation, and refuses to run as root.
prefix=$(dirname "$(dirname "$(command -v opensearch)")") as=()
if [ ! -d "$run/opensearch" ]; then
  cp -rL "$prefix/libexec/opensearch" "$run/opensearch"
  mkdir -p "$run"/opensearch/{plugins,logs,tmp}
  chmod 700 "$run/opensearch"
fi
if [ "$(id -u)" = 0 ]; then
  chown -R nobody "$run/opensearch"
  as=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi
start opensearch "${as[@]}" env OPENSEARCH_JAVA_HOME="$prefix/lib/jvm" \
  OPENSEARCH_TMPDIR="$run/opensearch/tmp" OPENSEARCH_JAVA_OPTS="-Xms512m -Xmx512m" \
  "$run/opensearch/bin/opensearch" -Ediscovery.type=single-node -Enetwork.host=127.0.0.1 \
  -Ehttp.port=$search -Etransport.port=$((search + 1)) \
  -Ecluster.routing.allocation.disk.threshold_enabled=false

remember "$secrets" CONSUL_ADMIN_TOKEN uuid
remember "$secrets" CONSUL_GATEWAY_TOKEN uuid
cat >"$run/private/consul.hcl" <<HCL
disable_update_check = true
primary_datacenter = "dc1"
performance { raft_multiplier = 1 }
ports { http = $consul, server = $((consul + 1)), serf_lan = $((consul + 2)), serf_wan = -1, dns = -1, grpc = -1 }
acl { enabled = true, default_policy = "deny", tokens { master = "$CONSUL_ADMIN_TOKEN" } }
HCL
start consul consul agent -server -bootstrap-expect 1 -node local -bind 127.0.0.1 \
  -client 127.0.0.1 -data-dir "$run/private/consul" -config-file "$run/private/consul.hcl"

python - "${SEARX_SETTINGS_PATH:-/usr/share/doc/searx/examples/settings.yml}" $searx \
  >"$run/private/searx.yaml" <<'PYTHON'
import secrets, sys, yaml
settings = yaml.safe_load(open(sys.argv[1], encoding="utf8"))
settings.pop("checker", None)
settings["server"].update(port=int(sys.argv[2]), bind_address="127.0.0.1", secret_key=secrets.token_hex())
yaml.safe_dump(settings, sys.stdout)
PYTHON
start searx env SEARX_SETTINGS_PATH="$run/private/searx.yaml" searx-run

await consul "http://127.0.0.1:$consul/v1/status/leader"
CONSUL_HTTP_ADDR=127.0.0.1:$consul CONSUL_HTTP_TOKEN=$CONSUL_ADMIN_TOKEN \
  CONSUL_GATEWAY_TOKEN=$CONSUL_GATEWAY_TOKEN sh "$here/consul/grant.sh"
await searx "http://127.0.0.1:$searx/config"
await opensearch "http://127.0.0.1:$search/_cluster/health?wait_for_status=yellow"

printf 'export %s=%q\n' \
  CRAGWAY_HOME "$run/private/home" \
  CRAGWAY_CONSUL__URL "http://127.0.0.1:$consul" \
  CRAGWAY_CONSUL__TOKEN "$CONSUL_GATEWAY_TOKEN" \
  CRAGWAY_ELASTICSEARCH__URL "http://127.0.0.1:$search" \
  CRAGWAY_WEB__PROVIDER searxng \
  CRAGWAY_WEB__URL "http://127.0.0.1:$searx" >"$run/private/env"
source "$run/private/env"
remember "$secrets" ADMIN_KEY cragway keys create admin --can admin
remember "$secrets" METRICS_KEY cragway keys create prometheus
start gateway cragway serve --port "$port"

cp "$here"/prometheus/{prometheus,alerts}.yaml "$run/private"
echo "$METRICS_KEY" >"$run/private/metrics-key"
echo "- targets: ['127.0.0.1:$port']" >"$run/private/targets.yaml"
start prometheus prometheus --config.file "$run/private/prometheus.yaml" \
  --storage.tsdb.path "$run/private/prometheus" --web.listen-address "127.0.0.1:$prometheus"
await prometheus "http://127.0.0.1:$prometheus/-/ready"
await gateway "http://127.0.0.1:$port/readyz"

cat <<TEXT
Gateway     http://127.0.0.1:$port/docs
Consul      http://127.0.0.1:$consul
OpenSearch  http://127.0.0.1:$search
searx       http://127.0.0.1:$searx
Prometheus  http://127.0.0.1:$prometheus
Keys and tokens are in $secrets. To point the cragway command at this stack:
  source $run/private/env
TEXT
wait -n || true
fail "a service stopped; see $run/logs"
