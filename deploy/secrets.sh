# Sourced by up.sh and local.sh. Secrets are made once, and kept in a file that only its owner reads.

random() { od -An -N16 -tx1 /dev/urandom | tr -d ' \n'; }
uuid() { random | sed -E 's/(.{8})(.{4})(.{4})(.{4})/\1-\2-\3-\4-/'; }

# remember FILE NAME COMMAND...: sets NAME from FILE, or else from the command's output, and saves it.
remember() {
  local file=$1 name=$2 value
  shift 2
  (umask 077 && touch "$file")
  value=$(sed -n "s/^$name=//p" "$file")
  if [ -z "$value" ]; then
    value=$("$@") || return
    echo "$name=$value" >>"$file"
  fi
  printf -v "$name" %s "$value"
}
