# From the repository's root: docker build -f deploy/Dockerfile -t asc-pipeline .
FROM python:3.14-slim

ENV DO_NOT_TRACK=1 ORT_DISABLE_TELEMETRY=1 PREFECT_SERVER_ANALYTICS_ENABLED=false PIP_NO_CACHE_DIR=1
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY asc_pipeline /source/asc_pipeline
RUN pip install --constraint /source/constraints.txt /source && useradd --create-home asc

USER asc
WORKDIR /home/asc
COPY deploy/prefect.yaml .
CMD ["asc", "--help"]
