# A complete installation on one machine. docs/cloud.md has the steps.
name: asc

x-asc: &asc
  image: asc-pipeline
  pull_policy: never # The service prefect builds it.
  restart: unless-stopped
  environment: &environment
    ORT_DISABLE_TELEMETRY: "1"
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: ${S3_USER:?Set S3_USER}
    AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?Set S3_PASSWORD}

services:
  prefect:
    <<: *asc
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: prefect server start --host 0.0.0.0
    environment:
      <<: *environment
      PREFECT_SERVER_API_AUTH_STRING: asc:${PREFECT_PASSWORD:?Set PREFECT_PASSWORD}
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_UI_STATIC_DIRECTORY: /home/asc/ui
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/asc"]

  prefect-worker:
    <<: *asc
    command: prefect worker start --pool asc --type process
    environment:
      <<: *environment
      PREFECT_API_AUTH_STRING: asc:${PREFECT_PASSWORD:?Set PREFECT_PASSWORD}
      PREFECT_API_URL: http://prefect:4200/api
      ASC_CONFIG: /etc/asc/asc.toml
    volumes: [".:/etc/asc:ro"] # The directory, since an editor may replace asc.toml on saving.
    depends_on: [prefect]

  scheduler: # It runs any client's Python without a password, so its port is not published.
    <<: *asc
    command: dask scheduler --no-dashboard
    depends_on: [prefect]

  dask-worker:
    <<: *asc
    command: dask worker tcp://scheduler:8786
    depends_on: [scheduler]
    deploy: {replicas: 2}

  s3:
    build: {context: ., dockerfile: Dockerfile.s3}
    command: minio server /data --console-address :9001
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: ${S3_USER}
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD}
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000", "127.0.0.1:9001:9001"]
    volumes: ["s3:/data"]

volumes:
  prefect:
  s3:
