# All that a gateway needs. It writes for `cragway policy`, `cragway keys` and new knowledge bases.
key_prefix "cragway/" {
  policy = "write"
}
