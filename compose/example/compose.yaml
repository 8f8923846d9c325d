# A test suite that runs against Berth: docker compose run --rm tests
name: berth

include: [../compose.yaml]

services:
  tests:
    image: ${TESTS_IMAGE:-python:3-slim}
    command: [python3, -B, -m, unittest, -v]
    working_dir: /tests
    environment:
      BERTH_URL: http://edge:7780
    volumes: [.:/tests:ro, client:/run/berth-client:ro]
    depends_on:
      edge: {condition: service_healthy}
