use_default_settings: true
server:
  secret_key: "" # SEARXNG_SECRET sets it.
  limiter: false # The gateway is its only client.
search:
  formats: [html, json] # Without json, the gateway's searches get a 403.
