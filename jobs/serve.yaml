# Serves a model on a Ray cluster: `serve deploy jobs/serve.yaml`. See docs/serving.md.
# Every node needs recray installed, and RECRAY_SERVE_TOKEN in the environment that Ray was started in.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000

applications:
  - name: recray
    route_prefix: /
    import_path: recray.cluster.serve:build
    args:
      run: s3://my-bucket/runs/shop # or a mount that every node has
      replicas: 4
      llm_timeout: 2
    deployments:
      - name: Gateway
        num_replicas: 2
