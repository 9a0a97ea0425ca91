# With asc-pipeline installed here and on the workers, and a work pool named "asc":
#   ASC_CONFIG=s3://bucket/asc.toml prefect deploy --all --prefect-file deploy/prefect.yaml
# deploy/asc.toml is an example of that file. Each run reads it again.
name: asc-pipeline
pull: [] # The flow is part of the installed package, so there is no code to fetch.

deployments:
  - name: nightly
    entrypoint: asc_pipeline.flows.nightly.nightly
    work_pool:
      name: asc
      job_variables: {env: {DO_NOT_TRACK: "1", ORT_DISABLE_TELEMETRY: "1"}}
    schedules: [{cron: "0 2 * * *", timezone: UTC}]
    # The flow's own lease prevents overlaps. Prefect never frees a slot held during a reboot.
    concurrency_limit: null
    parameters: # A run starts in a temporary directory, so give URLs or absolute paths.
      config: "{{ $ASC_CONFIG }}"
      # Optional: these override the file. Prefect warns of each variable that is not set.
      data: "{{ $ASC_DATA }}"
      store: "{{ $ASC_STORE }}"
      recipe: "{{ $ASC_RECIPE }}"
