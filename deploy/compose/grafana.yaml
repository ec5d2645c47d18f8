# Adds Grafana to compose.yaml, with fleetprof as its data source. Give both files, this one second.
services:
  grafana:
    image: grafana/grafana:12.3.1
    depends_on: [serve]
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?}
      FLEETPROF_READ_TOKEN: ${FLEETPROF_READ_TOKEN:?}
    volumes:
      - ./datasource.yaml:/etc/grafana/provisioning/datasources/fleetprof.yaml:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  grafana:
