# Grafana reads this at its start, and takes the token from its environment.
apiVersion: 1
datasources:
  - name: fleetprof
    uid: fleetprof
    type: grafana-pyroscope-datasource
    access: proxy
    url: http://serve:4040
    isDefault: true
    basicAuth: true
    basicAuthUser: grafana
    secureJsonData:
      basicAuthPassword: $FLEETPROF_READ_TOKEN
    jsonData:
      # Rows span a minute, so a shorter step shows nothing more.
      minStep: 1m
