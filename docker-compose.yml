# Postgres has no network at all. Hyperset reaches it through a socket in a shared volume, so there
# is no password to choose or to leak.
x-hyperset: &hyperset
  build: .
  environment: &database
    HYPERSET_DATABASE_URL: postgresql://hyperset@/hyperset?host=/var/run/postgresql
  volumes:
    - socket:/var/run/postgresql
  depends_on:
    migrate:
      condition: service_completed_successfully

services:
  postgres:
    image: postgres:15
    network_mode: none
    restart: unless-stopped
    environment:
      POSTGRES_USER: hyperset
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - database:/var/lib/postgresql/data
      - socket:/var/run/postgresql
    healthcheck:
      # Over loopback, because the image's set-up server listens on the socket before it is done.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, hyperset]
      interval: 2s
      retries: 30

  migrate:
    <<: *hyperset
    command: [db, upgrade]
    depends_on:
      postgres:
        condition: service_healthy

  # Makes the keys on first start. To read them: docker-compose run --rm keys keys --show
  keys:
    build: .
    network_mode: none
    command: [keys]
    environment:
      HYPERSET_SECRETS: /keys
    volumes:
      - keys:/keys

  api:
    build: .
    environment:
      <<: *database
      HYPERSET_SECRETS: /keys
    volumes:
      - socket:/var/run/postgresql
      - keys:/keys:ro
    depends_on:
      migrate:
        condition: service_completed_successfully
      keys:
        condition: service_completed_successfully
    stop_grace_period: 30s
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "2"]
    restart: unless-stopped
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8000/health/ready")
      interval: 10s
      start_period: 30s

  # Trains the two sample models if the store has never been used, and logs a request to try.
  samples:
    <<: *hyperset
    build: &training
      context: .
      args:
        EXTRAS: "[train]"
    environment: &training-environment
      <<: *database
      HYPERSET_TEXT_ENCODER: # from the host, if set; a directory is relative to ./data
    working_dir: /data
    volumes:
      - socket:/var/run/postgresql
      - ./data:/data:ro
    command: [db, seed, --key, docker-compose exec -T api cat /keys/HYPERSET_API_KEY]

  # Refreshes every live model, and deletes all but the newest 3 versions that a refresh published.
  refresh:
    <<: *hyperset
    build: *training
    restart: unless-stopped
    environment:
      <<: *database
      REFRESH_MINUTES: ${REFRESH_MINUTES:-15}
    # Each run is a new process, which returns its memory. Only `wait` lets the trap run at once.
    entrypoint:
      - sh
      - -c
      - >-
        trap 'exit 0' TERM;
        while true; do hyperset "$$@" & wait $$!; sleep "$${REFRESH_MINUTES}m" & wait $$! || exit; done
      - hyperset
    command: [refresh, --all, --keep, "3"]

  trainer:
    <<: *hyperset
    profiles: [trainer]
    build: *training
    pull_policy: build # `up --build` skips a service that is behind a profile
    environment:
      <<: *training-environment
      HF_HOME: /data/.huggingface # keeps the downloaded sentence encoder between runs
    # It becomes whoever owns ./data, so that it can write there and you own what it writes.
    user: root
    entrypoint:
      - sh
      - -c
      - >-
        HOME=$$(mktemp -d) && chown --reference=. "$$HOME" && export HOME USER=hyperset &&
        exec setpriv --reuid=$$(stat -c %u .) --regid=$$(stat -c %g .) --clear-groups hyperset "$$@"
      - hyperset
    command: [--help]
    working_dir: /data
    volumes:
      - socket:/var/run/postgresql
      - ./data:/data

volumes:
  database:
  keys:
  socket:
