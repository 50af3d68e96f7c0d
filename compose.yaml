# PostgreSQL, a server and two workers. docs/guides/deployment.md says how to start it.
x-node: &node
  build: .
  environment:
    # No TLS: the database is reached only over this project's own network, on one machine.
    REACH_STORE: postgresql://reach@postgres/reach?sslmode=disable
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    REACH_ADMIN_TOKEN: ${REACH_ADMIN_TOKEN:?choose a token of 16 characters or more}
    REACH_MODEL:
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    ANTHROPIC_API_KEY:
  volumes:
    - ${PROJECT:?name the folder that holds your reach.toml}:/app
    - /app/.reach # each node's own cache of large results
  depends_on:
    postgres:
      condition: service_healthy
  init: true
  restart: unless-stopped
  stop_grace_period: 70s # longer than a write's timeout, so that one in flight can finish

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: reach
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, reach]
      interval: 2s
      retries: 30
    restart: unless-stopped

  server:
    <<: *node
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as it; it.urlopen('http://127.0.0.1:8080/healthz')"]

  worker:
    <<: *node
    command: [worker]
    deploy:
      replicas: 2

volumes:
  postgres:
