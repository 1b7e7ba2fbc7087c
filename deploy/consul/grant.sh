#!/bin/sh
# Makes CONSUL_GATEWAY_TOKEN a token that reaches only Cragway's keys. It is safe to run again.
# CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN give the agent and a management token.
set -eu

tries=0
until policies=$(consul acl policy list 2>&1); do # ACLs work only once there is a leader.
  tries=$((tries + 1))
  [ $tries -lt 60 ] || { echo "$policies" >&2; exit 1; }
  sleep 1
done
echo "$policies" | grep -q '^cragway:' ||
  consul acl policy create -name cragway -rules "@$(dirname "$0")/gateway.hcl" >/dev/null
CONSUL_HTTP_TOKEN=$CONSUL_GATEWAY_TOKEN consul acl token read -self >/dev/null 2>&1 ||
  consul acl token create -description cragway -policy-name cragway \
    -secret "$CONSUL_GATEWAY_TOKEN" >/dev/null
