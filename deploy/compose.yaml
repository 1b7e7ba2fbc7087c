# Start it with deploy/up.sh, which makes the secrets and the first keys.
name: cragway

services:
  gateway:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: cragway
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 70s # A question may take 60 s.
    env_file:
      - {path: gateway.env, required: false} # Your own settings, such as CRAGWAY_LLM__MODEL.
    environment:
      CRAGWAY_CONSUL__URL: http://consul:8500
      CRAGWAY_CONSUL__TOKEN: ${CONSUL_GATEWAY_TOKEN:?run deploy/up.sh}
      CRAGWAY_ELASTICSEARCH__URL: http://elasticsearch:9200
      CRAGWAY_ELASTICSEARCH__USERNAME: elastic
      CRAGWAY_ELASTICSEARCH__PASSWORD: ${ELASTIC_PASSWORD:?run deploy/up.sh}
      CRAGWAY_WEB__PROVIDER: searxng
      CRAGWAY_WEB__URL: http://searxng:8080
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://collector:4318/v1/traces
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1}:8000:8000"]
    tmpfs: [/tmp]
    volumes: ["gateway:/data"]
    depends_on:
      consul-grant: {condition: service_completed_successfully}
      elasticsearch: {condition: service_healthy}

  consul:
    image: hashicorp/consul:1.21
    restart: unless-stopped
    command: [agent, -server, -bootstrap-expect=1, -node=consul, -bind=127.0.0.1, -client=0.0.0.0, -ui]
    environment:
      CONSUL_LOCAL_CONFIG: >-
        {"disable_update_check": true, "acl": {"enabled": true, "default_policy": "deny",
        "tokens": {"initial_management": "${CONSUL_ADMIN_TOKEN:?run deploy/up.sh}"}}}
    ports: ["127.0.0.1:8500:8500"]
    volumes: ["consul:/consul/data"]

  consul-grant:
    image: hashicorp/consul:1.21
    entrypoint: [sh, /grant/grant.sh]
    environment:
      CONSUL_HTTP_ADDR: consul:8500
      CONSUL_HTTP_TOKEN: ${CONSUL_ADMIN_TOKEN:?run deploy/up.sh}
      CONSUL_GATEWAY_TOKEN: ${CONSUL_GATEWAY_TOKEN:?run deploy/up.sh}
    volumes: ["./consul:/grant:ro"]
    depends_on: [consul]

  elasticsearch:
    image: elasticsearch:8.19.4
    restart: unless-stopped
    environment:
      discovery.type: single-node
      xpack.security.enabled: "true"
      xpack.security.http.ssl.enabled: "false" # It is reachable only inside this stack.
      ELASTIC_PASSWORD: ${ELASTIC_PASSWORD:?run deploy/up.sh}
      ES_JAVA_OPTS: -Xms1g -Xmx1g
    healthcheck:
      test: curl -fsS -u "elastic:$$ELASTIC_PASSWORD" "localhost:9200/_cluster/health?wait_for_status=yellow"
      interval: 10s
      start_period: 3m
    volumes: ["elasticsearch:/usr/share/elasticsearch/data"]

  searxng:
    image: searxng/searxng:latest # Its engines break as search sites change, so it is not pinned.
    restart: unless-stopped
    environment:
      SEARXNG_SECRET: ${SEARXNG_SECRET:?run deploy/up.sh}
    volumes: ["./searxng.yaml:/etc/searxng/settings.yml:ro"]

  collector:
    image: otel/opentelemetry-collector:0.135.0
    restart: unless-stopped
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets:
      - {source: metrics-key, target: /etc/prometheus/metrics-key}
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/targets.yaml:/etc/prometheus/targets.yaml:ro
      - ./prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/up.sh}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/cragway.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/cragway.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/cragway.json:ro
      - grafana:/var/lib/grafana

secrets:
  metrics-key: {environment: METRICS_KEY}

volumes:
  gateway:
  consul:
  elasticsearch:
  prometheus:
  grafana:
