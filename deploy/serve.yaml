# A Ray Serve config, for `serve deploy` or `serve run`. The store, the API key and the model's key
# come from the nodes' environment: Serve stores this file, and shows it to whoever asks.
http_options:
  # Without RAYAGENT_API_KEY or `authorize`, only requests that arrive on loopback are answered.
  host: 0.0.0.0
  port: 8000

applications:
  - name: rayagent
    route_prefix: /
    import_path: rayagent.cli.serve:application
    args:
      target: /home/ray/app/actors/support.py
      replicas: 2
    runtime_env:
      env_vars:
        # Serve loads the code again only when this file changes. Change this with the code.
        RELEASE: "1"
        RAYAGENT_LOG_LEVEL: INFO
